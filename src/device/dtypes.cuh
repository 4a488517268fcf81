// The storage dtypes: how to read a number from words, and how to make words that are never the mark.
#pragma once

#include "device/ptx.cuh"

namespace onekernel::device {

// "Not yet written": a NaN as a float, and two as 16-bit floats. Stores make every NaN another one.
constexpr unsigned kUnwritten = 0xFFFFFFFFU;

struct Bfloat16 {
  static constexpr int kBias = 127;
  static constexpr int kMantissaBits = 7;

  unsigned short bits;

  __device__ static float element(const unsigned* words, int i) {
    return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000U);
  }
  __device__ static unsigned word(float low, float high) { return round_to_bfloat16(low, high); }
};

struct Float16 {
  static constexpr int kBias = 15;
  static constexpr int kMantissaBits = 10;

  unsigned short bits;

  __device__ static float element(const unsigned* words, int i) {
    return widen_float16(static_cast<unsigned short>(words[i / 2] >> (i % 2 * 16)));
  }
  __device__ static unsigned word(float low, float high) { return round_to_float16(low, high); }
};

struct Float32 {
  unsigned bits;

  __device__ static float element(const unsigned* words, int i) { return __uint_as_float(words[i]); }
  __device__ static unsigned word(float value) {
    return __float_as_uint(value) == kUnwritten ? 0x7FFFFFFFU : __float_as_uint(value);
  }
};

// Never polled.
struct Int32 {
  unsigned bits;

  __device__ static float element(const unsigned* words, int i) {
    return static_cast<float>(static_cast<int>(words[i]));
  }
  __device__ static unsigned word(float value) { return static_cast<unsigned>(static_cast<int>(value)); }
};

__device__ inline void mma(Bfloat16 /*dtype*/, float (&c)[4], uint4 a, uint2 b) { mma_bfloat16(c, a, b); }
__device__ inline void mma(Float16 /*dtype*/, float (&c)[4], uint4 a, uint2 b) { mma_float16(c, a, b); }

__device__ inline unsigned multiply_add(Bfloat16 /*dtype*/, unsigned a, unsigned b, unsigned c) {
  return multiply_add_bfloat16(a, b, c);
}
__device__ inline unsigned multiply_add(Float16 /*dtype*/, unsigned a, unsigned b, unsigned c) {
  return multiply_add_float16(a, b, c);
}

}  // namespace onekernel::device
