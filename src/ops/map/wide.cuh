// In the wide kernel, each warp takes one token at a time.
#pragma once

#include "device/wide/task.cuh"

namespace onekernel::device::wide {

struct Map {
  template <class Body>
  __device__ __forceinline__ static void run(const Task<Body>& task, Progress& /*progress*/) {
#pragma unroll 1
    for (int token = task.warp(); token < task.arguments.width; token += task.warps())
      for_each_site<Body::template Epilogue, 2, Task<Body>::kColumns>(
          task, token, 0, [&](const auto& site, int column) {
            if (column < Task<Body>::kColumns)
              task.template store<2>(token, column, [&](int i) { return site.evaluate(kValue, i); });
          });
  }
};

}  // namespace onekernel::device::wide
