// Each warp of the team takes one token at a time.
#pragma once

#include "device/task.cuh"
#include "ops/route/choose.cuh"

namespace onekernel::device {

template <int kChosen, bool kNormalises>
struct Route {
  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    task.note_inputs_ready();  // in case it gets no token
#pragma unroll 1
    for (int token = task.member * kWarps + task.thread.warp; token < step_width();
         token += Body::kMembers * kWarps)
      choose_experts<Body::template Prologue0, kChosen, kNormalises>(task.operands, token, task.thread.lane,
                                                                     [&](int column, float value) {
                                                                       task.note_inputs_ready();
                                                                       task.store(token, column, value);
                                                                     });
  }
};

}  // namespace onekernel::device
