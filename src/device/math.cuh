// The elementwise functions that generated formulas call, and the reductions.
#pragma once

#include "device/ptx.cuh"

namespace onekernel::device {

namespace math {

// x / pi, brought into [-1, 1]. sinf and cosf would do this for large angles with a table on the stack.
__device__ inline float half_turns(float x) {
  const double turns = static_cast<double>(x) * 0.15915494309189535;
  return static_cast<float>(2 * (turns - rint(turns)));
}

__device__ inline float negate(float x) { return -x; }
__device__ inline float exp(float x) { return expf(x); }
__device__ inline float sqrt(float x) { return sqrtf(x); }
__device__ inline float rsqrt(float x) { return rsqrtf(x); }
__device__ inline float sin(float x) { return sinpif(half_turns(x)); }
__device__ inline float cos(float x) { return cospif(half_turns(x)); }
__device__ inline float tanh(float x) { return tanhf(x); }
__device__ inline float erf(float x) { return erff(x); }
__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ inline float add(float a, float b) { return a + b; }
__device__ inline float subtract(float a, float b) { return a - b; }
__device__ inline float multiply(float a, float b) { return a * b; }
__device__ inline float divide(float a, float b) { return a / b; }
__device__ inline float maximum(float a, float b) { return max_or_nan(a, b); }
__device__ inline float minimum(float a, float b) { return min_or_nan(a, b); }
__device__ inline float less(float a, float b) { return a < b ? 1 : 0; }
__device__ inline float equal(float a, float b) { return a == b ? 1 : 0; }
__device__ inline float keep(float a, float b) { return b != 0 ? a : 0; }
__device__ inline float log(float x) { return logf(x); }

}  // namespace math

constexpr float kLog2E = 1.44269504F;

__device__ inline float minus_infinity() { return __uint_as_float(0xFF800000U); }

// Floats as unsigned numbers in the same order, with the zeros equal and NaN above all.
__device__ inline unsigned rank_of(float value) {
  const unsigned bits = value == 0 ? 0 : __float_as_uint(value);
  if (isnan(value)) return 0xFFFFFFFFU;
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

__device__ inline float value_of_rank(unsigned rank) {
  return __uint_as_float(rank >> 31 != 0 ? rank & 0x7FFFFFFFU : ~rank);
}

// The best column that a lane has seen. It must be offered them in order.
struct Best {
  unsigned rank = 0;  // below that of every float
  int column = 0;

  [[nodiscard]] __device__ float value() const { return value_of_rank(rank); }

  __device__ void offer(float value, int at) {
    if (rank_of(value) > rank) *this = {rank_of(value), at};
  }

  [[nodiscard]] __device__ Best across_lanes() const {
    const unsigned top = __reduce_max_sync(kAllLanes, rank);
    return {top, __reduce_min_sync(kAllLanes, rank == top ? column : 0x7FFFFFFF)};
  }
};

enum class Reduction : unsigned char { sum, max };

__device__ inline float identity(Reduction reduction) {
  return reduction == Reduction::sum ? 0 : minus_infinity();
}

__device__ inline float combine(Reduction reduction, float a, float b) {
  return reduction == Reduction::sum ? a + b : max_or_nan(a, b);
}

// Across the lanes that are a multiple of `stride` apart. They all get the same bits.
__device__ inline float across_lanes(Reduction reduction, float value, int stride = 1) {
#pragma unroll
  for (int distance = kLanes / 2; distance >= stride; distance /= 2)
    value = combine(reduction, value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

__device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__device__ constexpr int lesser(int a, int b) { return a < b ? a : b; }

}  // namespace onekernel::device
