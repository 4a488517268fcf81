// One warp's part of one head's attention, on tensor cores. A page's 16 positions are an mma's rows and up
// to 8 tokens are its columns, so lane 4g + q has positions g and g + 8 of tokens 2q and 2q + 1.
#pragma once

#include "device/dtypes.cuh"
#include "device/math.cuh"

namespace onekernel::device {

// A page's keys or values: for positions g and g + 8, the eight numbers from 8q on of each block of 32.
template <int kBlocks>
struct PageRows {
  uint4 rows[2][kBlocks];
};

template <int kBlocks>
struct Page {
  PageRows<kBlocks> keys;
  PageRows<kBlocks> values;
};

// A softmax that takes pages as they come. Masked values that are finite change no bit of it, so a token's
// result does not depend on how far the step's other tokens see. kPair is 1 if only even tokens matter.
template <class T, int kBlocks, int kPair>
struct RunningSoftmax {
  // Finite, so that the difference of two is never NaN.
  static constexpr float kNoScore = -3e38F;

  float top[2] = {kNoScore, kNoScore};  // in units of ln 2
  float total[2] = {};                  // of this lane's positions only
  float output[kBlocks][2][4] = {};

  // Where column `column` of a head lies among what output_of() gives the lanes, laid out [block][g][4].
  __device__ static int place_of(int column) { return column / 8 * 8 + column % 2 * 4 + column % 8 / 2; }

  [[nodiscard]] __device__ float4 output_of(int block, int token) const {
    return {output[block][0][token], output[block][0][2 + token], output[block][1][token],
            output[block][1][2 + token]};
  }

  __device__ static void score(float (&scores)[4], const PageRows<kBlocks>& keys,
                               const uint4 (&queries)[kBlocks]) {
    float even[4] = {};
    float odd[4] = {};
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      // A sum does not care that keys and queries are permuted alike.
      const uint4 low = keys.rows[0][block];
      const uint4 high = keys.rows[1][block];
      mma(T{}, even, {low.x, high.x, low.y, high.y}, {queries[block].x, queries[block].y});
      mma(T{}, odd, {low.z, high.z, low.w, high.w}, {queries[block].z, queries[block].w});
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = even[i] + odd[i];
  }

  // Rescales what there is, so that none of these scores is above `top`.
  template <int kPages>
  __device__ void make_room(const float (&scores)[kPages][4]) {
#pragma unroll
    for (int token = 0; token < kPair; ++token) {
      float largest = top[token];
#pragma unroll
      for (const auto& page : scores) largest = fmaxf(largest, fmaxf(page[token], page[2 + token]));
      largest = across_lanes(Reduction::max, largest, 4);
      const float factor = fast_exp2(top[token] - largest);
      top[token] = largest;
      total[token] *= factor;
#pragma unroll
      for (int i = 0; i < kBlocks * 4; ++i) output[i / 4][i / 2 % 2][i % 2 * 2 + token] *= factor;
    }
  }

  __device__ void add(const float (&scores)[4], const PageRows<kBlocks>& values) {
    float weights[4] = {};
#pragma unroll
    for (int token = 0; token < kPair; ++token) {
      weights[token] = fast_exp2(scores[token] - top[token]);
      weights[2 + token] = fast_exp2(scores[2 + token] - top[token]);
      total[token] += weights[token] + weights[2 + token];
    }
    // The second product sums over positions, so both of its operands turn over.
    const uint2 b{transpose_8x8(T::word(weights[0], weights[1])),
                  transpose_8x8(T::word(weights[2], weights[3]))};
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const uint4 low = values.rows[0][block];
      const uint4 high = values.rows[1][block];
      mma(T{}, output[block][0],
          {transpose_8x8(low.x), transpose_8x8(low.y), transpose_8x8(high.x), transpose_8x8(high.y)}, b);
      mma(T{}, output[block][1],
          {transpose_8x8(low.z), transpose_8x8(low.w), transpose_8x8(high.z), transpose_8x8(high.w)}, b);
    }
  }
};

}  // namespace onekernel::device
