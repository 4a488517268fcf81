// The token loop's state lies in global memory, and between steps in the first worker's scratch.
#pragma once

#include "device/math.cuh"
#include "device/shared.cuh"
#include "runtime/round_results.h"

namespace onekernel::device {

template <int kRows>
struct LoopScratch {
  Batch batch;
  alignas(16) int stop_ids[kRows][kMaxStopIds];
  Wish wishes[kMaxSeats];
  Sequence entering;
  Step next;
  unsigned version;  // the host's, at one moment
  bool must_end;
};
static_assert(sizeof(LoopScratch<kBatchWidth>) <= kStepEndScratchBytes);

template <int kRows>
struct TreeScratch {
  LoopScratch<kRows> loop;
  Round round;
  Growth work;
  Choice choices[kRows];
  Outcome outcomes[kRows];
  bool failed;
};
static_assert(sizeof(TreeScratch<kBatchWidth>) <= kTreeScratchBytes);

// For all task threads.
template <class T>
__device__ inline void copy_state(T& to, const T& from, const Thread& thread) {
  static_assert(sizeof(T) % sizeof(uint4) == 0 && sizeof(T) <= kTaskThreads * sizeof(uint4));
  if (thread.index < sizeof(T) / sizeof(uint4))
    reinterpret_cast<uint4*>(&to)[thread.index] = reinterpret_cast<const uint4*>(&from)[thread.index];
}

__device__ inline void report(const Arguments& arguments, unsigned index, const Outcome& outcome) {
  store_system(arguments.mail.box->reports + index % kReports, outcome.word());
}

// The task threads, as runtime/forest.h wants them.
struct Crew {
  int index;

  template <class Use>
  __device__ __forceinline__ void each(int count, Use use) const {
    sync_task_threads();
#pragma unroll 1
    for (int i = index; i < count; i += kTaskThreads) use(i);
    sync_task_threads();
  }
  template <class Use>
  __device__ __forceinline__ void one(Use use) const {
    each(1, [&](int /*i*/) { use(); });
  }
  __device__ static void raise(int& to, int value) { atomicMax(&to, value); }
};

}  // namespace onekernel::device
