// In the wide kernel, each warp takes one token at a time.
#pragma once

#include "device/wide/task.cuh"
#include "ops/permute/pair.cuh"

namespace onekernel::device::wide {

struct Permute {
  template <class Body>
  __device__ __forceinline__ static void run(const Task<Body>& task, Progress& /*progress*/) {
#pragma unroll 1
    for (int token = task.warp(); token < task.arguments.width; token += task.warps())
      for_each_site<Body::template Prologue1, 2, Task<Body>::kColumns>(
          task, token, 0, [&](const auto& order, int column) {
            const PermutedPair<Body> pair(task.operands, token, order);
            if (column < Task<Body>::kColumns)
              task.template store<2>(token, column, [&](int i) { return pair.evaluate(kValue, i); });
          });
  }
};

}  // namespace onekernel::device::wide
