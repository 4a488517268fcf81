// A step's choices in shared memory, and the rows that they give each expert.
#pragma once

#include "device/routes.cuh"
#include "device/task.cuh"
#include "ops/experts/shape.cuh"

namespace onekernel::device {

// It follows the matmul's scratch.
struct Choices {
  unsigned set[kExpertWords];
  unsigned char experts[kBatchWidth * kMaxChosen];
  // Each warp's own notes on the expert in hand.
  unsigned short notes[kWarps][kBatchWidth];

  template <class Body>
  __device__ static Choices& of() {
    constexpr int kOffset = Body::kRows == kBatchWidth ? kBatchScratchBytes : kMatmulScratchBytes;
    return *reinterpret_cast<Choices*>(&scratch<char>() + kOffset);
  }

  // For all threads of a task.
  template <class Shape, class Body>
  __device__ __forceinline__ void read(const Task<Body>& task) {
    if (task.thread.index < kExpertWords) set[task.thread.index] = 0;
    sync_task_threads();
    const int count = step_width() * Shape::kChosen;
#pragma unroll 1
    for (int first = task.thread.warp * kLanes; first < count; first += kTaskThreads) {
      const int choice = min(first + task.thread.lane, count - 1);
      Site<Body::template Prologue1, 1> site[1];
      site[0].fetch(task.operands, choice / Shape::kChosen, choice % Shape::kChosen);
      settle(task.operands, site);
      const int expert = Shape::expert_at(site[0]);
      experts[choice] = static_cast<unsigned char>(expert);
      atomicOr(&set[expert / kLanes], 1U << expert % kLanes);
    }
    sync_task_threads();
  }
};
static_assert(sizeof(Choices) <= kChoicesBytes && kMaxExperts <= 256);

// The kinds of rows that ops/matmul/rows.cuh describes. This is a single choice.
template <class Shape>
struct OneChoice {
  static constexpr int kDepth = Shape::kDepth;

  struct Present {
    [[nodiscard]] __device__ bool has(int /*row*/) const { return true; }
    [[nodiscard]] __device__ int stand_in(int row) const { return row; }
  };

  int own_token;
  int rank;

  [[nodiscard]] __device__ Present present() const { return {}; }
  [[nodiscard]] __device__ int token(int /*row*/) const { return own_token; }
  [[nodiscard]] __device__ int input_column(int /*row*/, int column) const {
    return Shape::input_column(rank, column);
  }
  [[nodiscard]] __device__ int output_column(int /*row*/, int column) const {
    return Shape::output_column(rank, column);
  }
};

// An expert's tokens in the step kernel, each in its own row.
template <class Shape, class Body>
struct StepChoices {
  static constexpr int kDepth = Shape::kDepth;

  struct Present {
    unsigned tokens;

    [[nodiscard]] __device__ bool has(int row) const { return (tokens >> row & 1) != 0; }
    // Only garbage gives an expert no token.
    [[nodiscard]] __device__ int stand_in(int row) const {
      return has(row) ? row : max(lowest_bit(tokens), 0);
    }
  };

  unsigned tokens;
  int warp;

  // For a whole warp. It notes each token's rank for the expert, or 0.
  __device__ static StepChoices find(int expert, const Thread& thread) {
    Choices& choices = Choices::of<Body>();
    int rank = -1;
    if (thread.lane < step_width())
#pragma unroll
      for (int i = 0; i < Shape::kChosen; ++i)
        if (choices.experts[thread.lane * Shape::kChosen + i] == expert) rank = i;
    __syncwarp();
    choices.notes[thread.warp][thread.lane] = static_cast<unsigned short>(max(rank, 0));
    __syncwarp();
    return {__ballot_sync(kAllLanes, rank >= 0), thread.warp};
  }

  [[nodiscard]] __device__ int rank(int row) const { return Choices::of<Body>().notes[warp][row]; }

  [[nodiscard]] __device__ Present present() const { return {tokens}; }
  [[nodiscard]] __device__ int token(int row) const { return row; }
  [[nodiscard]] __device__ int input_column(int row, int column) const {
    return Shape::input_column(rank(row), column);
  }
  [[nodiscard]] __device__ int output_column(int row, int column) const {
    return Shape::output_column(rank(row), column);
  }
};

// An expert's choices in the batch kernel, which stages all choices in the order of their experts.
template <class Shape, class Body>
struct BatchChoices {
  static constexpr int kDepth = Shape::kDepth;
  static constexpr int kStagedRows = kBatchWidth * Shape::kChosen;

  int first_row;
  int rows;
  int warp;

  // For a whole warp: where that choice is staged, if it is of that expert.
  __device__ static int place_of(int expert, int choice, int lane) {
    const unsigned char* experts = Choices::of<Body>().experts;
    int place = 0;
#pragma unroll 1
    for (int first = 0; first < step_width() * Shape::kChosen; first += kLanes) {
      const int other = first + lane;
      const bool is_before =
          other < step_width() * Shape::kChosen && experts[other] < expert + (other < choice ? 1 : 0);
      place += __popc(__ballot_sync(kAllLanes, is_before));
    }
    return place;
  }

  // For a whole warp. It notes each row's choice.
  __device__ static BatchChoices find(int expert, const Thread& thread) {
    Choices& choices = Choices::of<Body>();
    const int first_row = place_of(expert, 0, thread.lane);
    int rows = 0;
#pragma unroll 1
    for (int first = 0; first < step_width() * Shape::kChosen; first += kLanes) {
      const int choice = first + thread.lane;
      const bool is_own = choice < step_width() * Shape::kChosen && choices.experts[choice] == expert;
      const unsigned own = __ballot_sync(kAllLanes, is_own);
      const int row = rows + __popc(own & ((1U << thread.lane) - 1));
      // Only garbage names an expert twice for a token.
      if (is_own && row < kBatchWidth) choices.notes[thread.warp][row] = static_cast<unsigned short>(choice);
      rows += __popc(own);
    }
    __syncwarp();
    return {first_row, min(rows, kBatchWidth), thread.warp};
  }

  [[nodiscard]] __device__ int choice(int row) const {
    return Choices::of<Body>().notes[warp][min(row, rows - 1)];
  }

  [[nodiscard]] __device__ int first() const { return first_row; }
  [[nodiscard]] __device__ int count() const { return rows; }
  [[nodiscard]] __device__ int token(int row) const { return choice(row) / Shape::kChosen; }
  [[nodiscard]] __device__ int output_column(int row, int column) const {
    return Shape::output_column(choice(row) % Shape::kChosen, column);
  }
};

}  // namespace onekernel::device
