// The numbers of an attention stage.
#pragma once

#include "device/formula.cuh"

namespace onekernel::device {

// Finite, so that the difference of two is never NaN.
constexpr float kNoScore = -3e38F;

template <int kQueryHeads, int kKeyHeads, int kSize, unsigned kScaleBits, int kWindowPositions,
          unsigned kSoftCapBits, bool kHasSinks>
struct AttentionShape {
  static constexpr int kHeads = kQueryHeads;
  static constexpr int kKvHeads = kKeyHeads;
  static constexpr int kSharing = kQueryHeads / kKeyHeads;
  static constexpr int kHeadSize = kSize;
  static constexpr int kPadded = static_cast<int>(padded_depth(kSize));
  static constexpr int kWindow = kWindowPositions;

  // A product of a query and a key, scaled and capped, for powers of 2 instead of e.
  __device__ static float exponent(float product) {
    const float scale = __uint_as_float(kScaleBits);
    if constexpr (kSoftCapBits == 0) {
      return product * (scale * kLog2E);
    } else {
      const float cap = __uint_as_float(kSoftCapBits);
      return tanhf(product * (scale / cap)) * (cap * kLog2E);
    }
  }

  // The denominator of a head's softmax, from the largest exponent and the total of the positions' powers.
  template <class Body>
  __device__ static float denominator(const typename Body::Operands& operands, int head, float top,
                                      float total) {
    if constexpr (kHasSinks) {
      Site<Body::template Prologue3, 1> sink;
      sink.fetch(operands, 0, head);
      return total + fast_exp2(sink.evaluate(kValue, 0) * kLog2E - top);
    } else {
      return total;
    }
  }

  // Whether a query sees the key that is so many positions back.
  __device__ static bool sees(int back, int window = kWindow) {
    return back >= 0 && (kWindow == 0 || back < window);
  }
};

}  // namespace onekernel::device
