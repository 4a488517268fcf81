#pragma once

#include "ops/map/gpu.cuh"
#include "ops/permute/pair.cuh"

namespace onekernel::device {

struct Permute {
  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    store_pairs(task, [&](int token, int column) {
      Site<Body::template Prologue1, 2> order;
      order.fetch(task.operands, token, column);
      PermutedPair<Body> pair(task.operands, token, order);
      settle(task.operands, pair.sites);
      return pair;
    });
  }
};

}  // namespace onekernel::device
