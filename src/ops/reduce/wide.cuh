// In the wide kernel, each warp takes one output column of one token at a time.
#pragma once

#include "device/wide/task.cuh"

namespace onekernel::device::wide {

template <Reduction kReduction, int kSpan>
struct Reduce {
  static constexpr int kPerLane = kSpan % 4 == 0 ? 4 : 1;

  template <class Body>
  __device__ __forceinline__ static void run(const Task<Body>& task, Progress& /*progress*/) {
    constexpr int kColumns = Task<Body>::kColumns;
#pragma unroll 1
    for (long long item = task.warp(); item < 1LL * task.arguments.width * kColumns; item += task.warps()) {
      const auto token = static_cast<int>(item / kColumns);
      const auto column = static_cast<int>(item % kColumns);
      float total = identity(kReduction);
      for_each_site<Body::template Prologue0, kPerLane, kSpan>(
          task, token, column * kSpan, [&](const auto& site, int along) {
#pragma unroll
            for (int i = 0; i < kPerLane; ++i)
              if (along < kSpan) total = combine(kReduction, total, site.evaluate(kValue, i));
          });
      total = across_lanes(kReduction, total);
      if (task.thread.lane == 0) task.template store<1>(token, column, [&](int /*i*/) { return total; });
    }
  }
};

}  // namespace onekernel::device::wide
