#pragma once

#include "device/formula.cuh"

namespace onekernel::device {

// Two neighbouring columns of a permutation.
template <class Body>
struct PermutedPair {
  Site<Body::template Prologue0, 1> sites[2];

  // Starts the reads of the columns that `order` names.
  template <class Order>
  __device__ PermutedPair(const typename Body::Operands& operands, int token, const Order& order) {
    constexpr float kLast = Body::template Prologue0<1>::kColumns - 1;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      sites[i].fetch(operands, token, static_cast<int>(fminf(fmaxf(order.evaluate(kValue, i), 0), kLast)));
  }

  [[nodiscard]] __device__ float evaluate(int root, int lane) const { return sites[lane].evaluate(root, 0); }
};

}  // namespace onekernel::device
