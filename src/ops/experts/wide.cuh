// Experts in the wide kernel. The workers stage a row for each choice, grouped by expert, and then take the
// plots of each expert's matmul. Where a row lands in its group changes none of its bits.
#pragma once

#include "ops/experts/shape.cuh"
#include "ops/matmul/wide.cuh"

namespace onekernel::device::wide {

__device__ inline int group_rows(int tokens) { return ceil_div(tokens, kWideRowGroup) * kWideRowGroup; }

// Goes through this worker's plots, of all experts in turn.
struct ExpertPlots {
  int expert = 0;
  int first_row = 0;                                                      // of its group
  int plot = static_cast<int>(blockIdx.x) - static_cast<int>(gridDim.x);  // among its own

  // For a whole warp.
  [[nodiscard]] __device__ int tokens() const {
    return __shfl_sync(kAllLanes, int{control().expert_tokens[expert]}, 0);
  }

  // Likewise. Returns whether there is another.
  __device__ bool advance(int experts, int tiles) {
#pragma unroll 1
    for (plot += static_cast<int>(gridDim.x); expert < experts; ++expert) {
      const int own = tokens();
      const int count = Plots(own, tiles).count;
      if (plot < count) return true;
      plot -= count;
      first_row += group_rows(own);
    }
    return false;
  }
};

// As feed_matmul(). The staged input is a line of all rows, and then the next.
template <class Kernel>
__device__ inline void feed_experts(const Arguments& arguments, const unsigned long long* record, int lane,
                                    unsigned& slots) {
  const auto word = [&](StageWord which) { return static_cast<int>(__ldg(record + which)); };
  wait_for_meeting(arguments, word(kStageMeeting));
  // Workers that have given up can fill a meeting before this one has counted.
  bounded_wait(arguments, [] { return control().is_feeding_experts == 1; });
  fence_proxies();
#pragma unroll 1
  for (ExpertPlots at; at.advance(word(kStageExperts), word(kStageTiles));) {
    const int tiles = word(kStageTiles);
    const int tokens = at.tokens();
    if (tokens == 0) return;  // only once a wait has been given up
    const Plots plots(tokens, tiles);
    const int first = plots.first_token(at.plot);
    const long long tile = 1LL * at.expert * tiles + min(plots.first_tile(at.plot) + lane, tiles - 1);
    const char* from = lane == kPlotTiles ? arguments.staged + 1LL * (at.first_row + first) * kLineBytes
                                          : tile_at<Kernel>(record, tile, word(kStageBlocks));
    const int rows = wide_expert_rows(arguments.width, word(kStageExperts), word(kStageChosen));
    if (!feed_plot(arguments, from, span_of<Kernel>(record), word(kStageBlocks),
                   min(tokens - first, kWidePlotTokens) * kLineBytes, rows * kLineBytes, lane, slots))
      return;
  }
  __syncwarp();
  if (lane == 0) control().is_feeding_experts = 0;
}

// The staged rows below `last`. After their lines comes each one's choice.
template <class Shape>
struct ChosenRows {
  static constexpr int kDepth = Shape::kDepth;
  static constexpr int kColumns = Shape::kColumns;
  static constexpr int kEpilogueStats = 0;

  const Arguments& arguments;
  int last = 0;

  __device__ static Origin origin_of(int choice) {
    const int rank = choice % Shape::kChosen;
    return {choice / Shape::kChosen, Shape::input_column(rank, 0), Shape::output_column(rank, 0)};
  }
  [[nodiscard]] __device__ int capacity() const {
    return wide_expert_rows(arguments.width, Shape::kExperts, Shape::kChosen);
  }
  [[nodiscard]] __device__ int* choices() const {
    return reinterpret_cast<int*>(line(0, ceil_div(kDepth, kLineColumns)));
  }

  [[nodiscard]] __device__ int end() const { return last; }
  // The clamp is for garbage, as in ExpertShape.
  [[nodiscard]] __device__ int source(int row) const {
    return static_cast<int>(min(load_relaxed(choices() + row), arguments.width * Shape::kChosen - 1U));
  }
  [[nodiscard]] __device__ char* line(int row, int index) const {
    return arguments.staged + (1LL * index * capacity() + row) * kLineBytes;
  }
};

template <class Shape, bool kOpensRoute>
struct Experts {
  template <class Body>
  __device__ __forceinline__ static void run(const Task<Body>& task, Progress& progress) {
    stage_input(task, progress);
    progress.meet(task.arguments, task.thread);
#pragma unroll 1
    for (ExpertPlots at; at.advance(Shape::kExperts, Shape::kTiles);) {
      Task<Body> part = task;
      part.thread = Thread();
      part.operands.expert = at.expert;
      const int tokens = at.tokens();
      const Plots plots(tokens, Shape::kTiles);
      Matmul<Body>(part, progress, {task.arguments, at.first_row + tokens})
          .run_plot(plots, at.plot, at.first_row);
    }
  }

 private:
  template <class Body>
  using Matmul = MatmulTask<Body, Shape::kArms, ChosenRows<Shape>>;

  // For each expert.
  struct Counts {
    int all[Shape::kExperts];
    int next_row[Shape::kExperts];  // at first, the choices of the workers before this one
  };
  static_assert(Shape::kExperts <= kTaskThreads);

  template <class Body>
  __device__ static int expert_of(const Task<Body>& task, int choice) {
    Site<Body::template Prologue1, 1> site;
    site.fetch(task.operands, choice / Shape::kChosen, choice % Shape::kChosen);
    return Shape::expert_at(site);
  }

  // Every worker counts all choices for itself, which spares a meeting.
  template <class Body>
  __device__ __forceinline__ static void count(const Task<Body>& task, Counts& counts, int own_begin) {
    constexpr int kAtOnce = 8;
    const int index = task.thread.index;
    const int choices = task.arguments.width * Shape::kChosen;
    if (index < Shape::kExperts) counts.all[index] = counts.next_row[index] = 0;
    bounded_wait(task.arguments, [] { return control().is_feeding_experts == 0; });
    sync_task_threads();
#pragma unroll 1
    for (int first = index; first < choices; first += kAtOnce * kTaskThreads) {
      int experts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        experts[i] = expert_of(task, min(first + i * kTaskThreads, choices - 1));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kTaskThreads < choices) atomicAdd(&counts.all[experts[i]], 1);
        if (first + i * kTaskThreads < own_begin) atomicAdd(&counts.next_row[experts[i]], 1);
      }
    }
    sync_task_threads();
    if (index < Shape::kExperts) {
      int first_row = 0;
      for (int earlier = 0; earlier < index; ++earlier) first_row += group_rows(counts.all[earlier]);
      counts.next_row[index] += first_row;
      control().expert_tokens[index] = static_cast<unsigned short>(counts.all[index]);
    }
    sync_task_threads();
    if (index == 0) control().is_feeding_experts = 1;
  }

  template <class Body>
  __device__ __forceinline__ static void stage_input(const Task<Body>& task, Progress& progress) {
    const auto begin_of = [&](unsigned worker) {
      return static_cast<int>(
          share_begin<unsigned>(task.arguments.width * Shape::kChosen, worker, gridDim.x));
    };
    Counts& counts = *reinterpret_cast<Counts*>(wide_scratch());
    count(task, counts, begin_of(blockIdx.x));
    const ChosenRows<Shape> rows{task.arguments};
#pragma unroll 1
    for (int choice = begin_of(blockIdx.x) + task.thread.warp; choice < begin_of(blockIdx.x + 1);
         choice += kWarps) {
      int row = 0;
      if (task.thread.lane == 0) {
        row = min(atomicAdd(&counts.next_row[expert_of(task, choice)], 1), rows.capacity() - 1);
        rows.choices()[row] = choice;
      }
      Matmul<Body>(task, progress, rows).stage_input(__shfl_sync(kAllLanes, row, 0), rows.origin_of(choice));
    }
  }
};

}  // namespace onekernel::device::wide
