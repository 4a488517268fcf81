// In the wide kernel, each warp takes one token at a time.
#pragma once

#include "device/wide/task.cuh"
#include "ops/route/choose.cuh"

namespace onekernel::device::wide {

template <int kChosen, bool kNormalises>
struct Route {
  template <class Body>
  __device__ __forceinline__ static void run(const Task<Body>& task, Progress& /*progress*/) {
#pragma unroll 1
    for (int token = task.warp(); token < task.arguments.width; token += task.warps())
      choose_experts<Body::template Prologue0, kChosen, kNormalises>(
          task.operands, token, task.thread.lane, [&](int column, float value) {
            task.template store<1>(token, column, [&](int /*i*/) { return value; });
          });
  }
};

}  // namespace onekernel::device::wide
