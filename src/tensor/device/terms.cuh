// What generated terms are made of: the element types, their conversions, and index arithmetic.
#pragma once

#include "tensor/device/ptx.cuh"
#include "tensor/ir/scalar.h"

namespace onekernel::tensor::device {

using scalar::Integer;

// Each element type holds its bits. `nearest` converts as tensor/ir/element.h says, and `value` is exact.

template <class Bits>
struct Whole {
  Bits bits;

  __device__ static Whole nearest(Integer x) { return {static_cast<Bits>(x)}; }
  __device__ static Whole nearest(float x) { return nearest(scalar::to_integer(x)); }
  [[nodiscard]] __device__ Integer value() const { return bits; }
};
using Uint8 = Whole<unsigned char>;
using Int8 = Whole<signed char>;
using Int16 = Whole<short>;
using Int32 = Whole<int>;
using Int64 = Whole<Integer>;

struct Boolean {
  unsigned char bits;

  template <class Number>
  __device__ static Boolean nearest(Number x) {
    return {static_cast<unsigned char>(x != 0)};
  }
  [[nodiscard]] __device__ Integer value() const { return bits != 0 ? 1 : 0; }
};

struct Bfloat16 {
  unsigned short bits;

  template <class Number>
  __device__ static Bfloat16 nearest(Number x) {
    return {static_cast<unsigned short>(round_to_bfloat16(static_cast<float>(x), 0))};
  }
  [[nodiscard]] __device__ float value() const { return __uint_as_float(static_cast<unsigned>(bits) << 16); }
  __device__ static void mma(float (&c)[4], uint4 a, uint2 b) { mma_bfloat16(c, a, b); }
};

struct Float16 {
  unsigned short bits;

  template <class Number>
  __device__ static Float16 nearest(Number x) {
    return {static_cast<unsigned short>(round_to_float16(static_cast<float>(x), 0))};
  }
  [[nodiscard]] __device__ float value() const { return widen_float16(bits); }
  __device__ static void mma(float (&c)[4], uint4 a, uint2 b) { mma_float16(c, a, b); }
};

struct Float32 {
  float bits;

  template <class Number>
  __device__ static Float32 nearest(Number x) {
    return {static_cast<float>(x)};
  }
  [[nodiscard]] __device__ float value() const { return bits; }
};

template <class T>
__device__ constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
__device__ constexpr T clamped(T index, T size) {
  return index < 0 ? 0 : lesser<T>(index, size - 1);
}

// Of numbers that are not negative, for which unsigned division is shorter.
__device__ inline int quotient(int a, int b) {
  return static_cast<int>(static_cast<unsigned>(a) / static_cast<unsigned>(b));
}
__device__ inline Integer quotient(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Word>(a) / static_cast<Word>(b));
}
__device__ inline int modulo(int a, int b) {
  return static_cast<int>(static_cast<unsigned>(a) % static_cast<unsigned>(b));
}
__device__ inline Integer modulo(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Word>(a) % static_cast<Word>(b));
}

// Exactly a / b. CUDA's division takes a long way round for a zero, which is most of a masked softmax.
__device__ inline float divided(float a, float b) {
  const bool is_zero = a == 0 && fabsf(b) >= 0x1p-126F;
  const float result = (is_zero ? 1 : a) / b;
  return is_zero ? a * result : result;
}

// One step of each of a stage's loops.
template <class Index>
struct Point {
  Index batch;
  Index row;
  Index column;
  Index depth;
};

}  // namespace onekernel::tensor::device
