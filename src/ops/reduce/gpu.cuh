// Each warp takes one output column of one token at a time.
#pragma once

#include "device/task.cuh"

namespace onekernel::device {

template <Reduction kReduction, int kSpan>
struct Reduce {
  static constexpr int kPerLane = kSpan % 4 == 0 ? 4 : 1;

  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    const int columns = task.end - task.begin;
#pragma unroll 1
    for (int item = task.thread.warp; item < columns * step_width(); item += kWarps) {
      const int token = item / columns;
      const int column = task.begin + item % columns;
      float total = identity(kReduction);
#pragma unroll 1
      for (int first = 0; first < kSpan; first += kLanes * kPerLane) {
        const int along = first + task.thread.lane * kPerLane;
        Site<Body::template Prologue0, kPerLane> site[1];
        site[0].fetch(task.operands, token, column * kSpan + min(along, kSpan - kPerLane));
        settle(task.operands, site);
#pragma unroll
        for (int lane = 0; lane < kPerLane; ++lane)
          if (along < kSpan) total = combine(kReduction, total, site[0].evaluate(kValue, lane));
      }
      total = across_lanes(kReduction, total);
      if (item == 0) task.note_inputs_ready();
      if (task.thread.lane == 0) task.store(token, column, total);
    }
  }
};

}  // namespace onekernel::device
