// One warp's part of a piece of attention, on tensor cores. A page's 16 positions are an mma's rows and up
// to 8 queries are its columns, so lane 4g + q has positions g and g + 8 of columns 2q and 2q + 1.
#pragma once

#include "ops/attention/partial.cuh"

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
// result does not depend on how far the step's other tokens see.
template <class T, int kBlocks>
struct RunningSoftmax {
  float top[2] = {kNoScore, kNoScore};  // in units of ln 2
  float total[2] = {};                  // of this lane's positions only
  float output[kBlocks][2][4] = {};

  // Where column `column` of a head lies among what output_of() gives the lanes, laid out [block][g][4].
  __device__ static int place_of(int column) { return column / 8 * 8 + column % 2 * 4 + column % 8 / 2; }

  [[nodiscard]] __device__ float4 output_of(int block, bool odd) const {
    const auto pick = [&](int half, int first) {
      return odd ? output[block][half][first + 1] : output[block][half][first];
    };
    return {pick(0, 0), pick(0, 2), pick(1, 0), pick(1, 2)};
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
    for (int column = 0; column < 2; ++column) {
      float largest = top[column];
#pragma unroll
      for (const auto& page : scores) largest = fmaxf(largest, fmaxf(page[column], page[2 + column]));
      largest = across_lanes(Reduction::max, largest, 4);
      const float factor = fast_exp2(top[column] - largest);
      top[column] = largest;
      total[column] *= factor;
#pragma unroll
      for (int i = 0; i < kBlocks * 4; ++i) output[i / 4][i / 2 % 2][i % 2 * 2 + column] *= factor;
    }
  }

  __device__ void add(const float (&scores)[4], const PageRows<kBlocks>& values) {
    float weights[4] = {};
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      weights[column] = fast_exp2(scores[column] - top[column]);
      weights[2 + column] = fast_exp2(scores[2 + column] - top[column]);
      total[column] += weights[column] + weights[2 + column];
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
