// How a step reaches the workers: as two words for each row, tagged with the number of steps so far, so that
// waiting for it and reading it are one trip to L2.
#pragma once

#include "device/ranks.cuh"
#include "device/shared.cuh"

namespace onekernel::device {

static_assert(kReports <= 1 << 16);

// Which models' loads a worker's feeders are to fetch: a count of the steps that have any, below the models
// of the last eight. A feeder has a slot in at least every third, so it is never further behind.
struct Promises {
  unsigned word;

  static_assert(kMaxModels <= 4);
  [[nodiscard]] __device__ Promises with(int model) const {
    return {(word >> 16 << 2 | model) << 16 | ((word + 1) & 0xFFFF)};
  }
  [[nodiscard]] __device__ unsigned beyond(unsigned steps) const { return (word - steps) & 0xFFFF; }
  [[nodiscard]] __device__ int model_of(unsigned step) const {
    return static_cast<int>(word >> 16 >> (beyond(step) - 1) % 8 * 2 & 3);
  }
};

// For a whole warp.
__device__ inline void copy_branches(Branches& to, const Branches& from, int lane) {
#pragma unroll
  for (int i = lane; i < sizeof(Branches) / sizeof(uint4); i += kLanes)
    reinterpret_cast<uint4*>(&to)[i] = reinterpret_cast<const uint4*>(&from)[i];
  __syncwarp();
}

__device__ inline unsigned long long* step_word(const Arguments& arguments, int index) {
  return reinterpret_cast<unsigned long long*>(arguments.counters + kStepWords) + index;
}

// Never 0, which the words start as.
__device__ inline unsigned step_tag() { return 0x80 | (control().steps_done & 0x7F); }

// For a whole warp. A width of 0 ends the launch. It releases all that the warp has seen.
template <class Kernel>
__device__ inline void send_step(const Arguments& arguments, int lane, const Step& step,
                                 unsigned first_report) {
  constexpr int kRows = Kernel::kRows;
  if constexpr (Kernel::kRanks > 1) fence_system();
#pragma unroll
  for (int first = 0; first < 2 * kRows; first += kLanes) {
    const int row = (first + lane) % kRows;
    const bool has_id = first + lane < kRows;
    const unsigned low = has_id ? step.id[row] : step.position[row];
    const unsigned rest =
        has_id ? step.seat[row] | static_cast<unsigned>(step.purpose[row]) << 8 : first_report % kReports;
    const unsigned high = step_tag() << 24 | step.width << 16 | rest;
    const unsigned long long word = static_cast<unsigned long long>(high) << 32 | low;
    for_copies<Kernel::kRanks>(arguments.ranks, step_word(arguments, first + lane),
                               [&](unsigned long long* to) {
                                 Kernel::kRanks > 1 ? store_system(to, word) : store_release(to, word);
                               });
  }
}

// For a whole warp.
template <class Kernel>
__device__ inline void receive_step(const Arguments& arguments, int lane) {
  constexpr int kRows = Kernel::kRows;
  Control& shared = control();
  const unsigned tag = step_tag();
  bool has_come = true;
#pragma unroll
  for (int first = 0; first < 2 * kRows; first += kLanes) {
    unsigned long long word = 0;
    const unsigned long long* from = step_word(arguments, first + lane);
    wait_until(
        [&] { return (word = Kernel::kRanks > 1 ? acquire_system(from) : load_acquire(from)) >> 56 == tag; });
    has_come &= __all_sync(kAllLanes, word >> 56 == tag) != 0;
    const int width = has_come ? static_cast<int>(word >> 48 & 0xFF) : 0;
    // A task also looks up rows for the tokens that the step lacks.
    const int row = (first + lane) % kRows;
    const int number = row < width ? static_cast<int>(word & 0xFFFFFFFFU) : 0;
    if (first + lane < kRows) {
      shared.step.id[row] = number;
      shared.step.seat[row] = static_cast<unsigned char>(word >> 32);
      shared.step.purpose[row] = static_cast<Purpose>(word >> 40 & 0xFF);
    } else {
      shared.step.position[row] = number;
    }
    if (first + lane == 2 * kRows - 1) {
      shared.first_report = static_cast<unsigned>(word >> 32 & 0xFFFF);
      shared.step.width = width;
    }
  }
}

// For a whole warp, after receive_step().
template <class Kernel>
__device__ inline void receive_branches(const Arguments& arguments, int lane) {
  Control& shared = control();
  __syncwarp();
  copy_branches(shared.step, *arguments.trees.branches, lane);
  if (Kernel::kModels == 1 || lane != 0 || shared.step.width == 0) return;
  const auto promise = [&](int model) {
    if (shared.lists[model].loads > 0) shared.promises = Promises{shared.promises}.with(model).word;
  };
  if (shared.steps_done == 0) promise(shared.step.model);
  promise(shared.step.next_model);
}

}  // namespace onekernel::device
