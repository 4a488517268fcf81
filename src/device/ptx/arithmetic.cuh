// Rounding, and the matrix instructions.
#pragma once

#include "device/arguments.h"

namespace onekernel::device {

// Two floats to one word, the first in its low half. A NaN becomes 0x7FFF.
__device__ inline unsigned round_to_bfloat16(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
__device__ inline unsigned round_to_float16(float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
__device__ inline float widen_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// a times b plus c for each half of a word, rounded once. Denormals are kept.
__device__ inline unsigned multiply_add_bfloat16(unsigned a, unsigned b, unsigned c) {
  unsigned word;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  return word;
}
__device__ inline unsigned multiply_add_float16(unsigned a, unsigned b, unsigned c) {
  unsigned word;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  return word;
}

// One half of a word, in both. A multiply-add takes that at no cost.
template <int kHalf = 0>
__device__ inline unsigned twice(unsigned word) {
  unsigned short halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(halves[kHalf]));
  return word;
}

// (word & kMask) | other in one instruction, which the compiler would make two if `other` is a constant.
template <unsigned kMask>
__device__ inline unsigned masked_or(unsigned word, unsigned other) {
  unsigned result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "n"(kMask), "r"(other));
  return result;
}

// Exactly 1 at 0, and exactly 0 far below it.
__device__ inline float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// These keep a NaN, as PyTorch does.
__device__ inline float max_or_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
__device__ inline float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }

// c [16, 8] += a [16, 16] times b [16, 8], across a warp. Lane 4g + q holds two neighbours in each word:
//   a: (g, 2q), (g + 8, 2q), (g, 2q + 8), (g + 8, 2q + 8), along the row
//   b: (2q, g), (2q + 8, g), down the column
//   c: (g, 2q), (g, 2q + 1), (g + 8, 2q), (g + 8, 2q + 1), one float each
__device__ inline void mma_bfloat16(float (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}
__device__ inline void mma_float16(float (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Transposes 8 by 8 16-bit numbers, of which lane 4g + q holds (g, 2q) and (g, 2q + 1).
__device__ inline unsigned transpose_8x8(unsigned word) {
  unsigned transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(word));
  return transposed;
}

}  // namespace onekernel::device
