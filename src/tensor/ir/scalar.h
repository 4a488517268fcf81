// What each elementwise function computes. The host and the device both compile this file.
#pragma once

#ifndef __CUDACC__
#include <cmath>
#endif

#include "ops/layout.h"

namespace onekernel::tensor::scalar {

using Integer = long long;
using Bits = unsigned long long;

ONEKERNEL_SHARED inline float exp(float x) { return expf(x); }
ONEKERNEL_SHARED inline float exp2(float x) { return exp2f(x); }
ONEKERNEL_SHARED inline float expm1(float x) { return expm1f(x); }
ONEKERNEL_SHARED inline float log(float x) { return logf(x); }
ONEKERNEL_SHARED inline float log2(float x) { return log2f(x); }
ONEKERNEL_SHARED inline float log10(float x) { return log10f(x); }
ONEKERNEL_SHARED inline float log1p(float x) { return log1pf(x); }
ONEKERNEL_SHARED inline float sqrt(float x) { return sqrtf(x); }
ONEKERNEL_SHARED inline float rsqrt(float x) { return 1 / sqrtf(x); }
ONEKERNEL_SHARED inline float erf(float x) { return erff(x); }
ONEKERNEL_SHARED inline float erfc(float x) { return erfcf(x); }
ONEKERNEL_SHARED inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
ONEKERNEL_SHARED inline float sin(float x) { return sinf(x); }
ONEKERNEL_SHARED inline float cos(float x) { return cosf(x); }
ONEKERNEL_SHARED inline float tan(float x) { return tanf(x); }
ONEKERNEL_SHARED inline float asin(float x) { return asinf(x); }
ONEKERNEL_SHARED inline float acos(float x) { return acosf(x); }
ONEKERNEL_SHARED inline float atan(float x) { return atanf(x); }
ONEKERNEL_SHARED inline float sinh(float x) { return sinhf(x); }
ONEKERNEL_SHARED inline float cosh(float x) { return coshf(x); }
ONEKERNEL_SHARED inline float tanh(float x) { return tanhf(x); }
ONEKERNEL_SHARED inline float asinh(float x) { return asinhf(x); }
ONEKERNEL_SHARED inline float acosh(float x) { return acoshf(x); }
ONEKERNEL_SHARED inline float atanh(float x) { return atanhf(x); }
ONEKERNEL_SHARED inline float floor(float x) { return floorf(x); }
ONEKERNEL_SHARED inline float ceil(float x) { return ceilf(x); }
ONEKERNEL_SHARED inline float round(float x) { return rintf(x); }  // halves go to the even side
ONEKERNEL_SHARED inline float trunc(float x) { return truncf(x); }
ONEKERNEL_SHARED inline float atan2(float a, float b) { return atan2f(a, b); }
ONEKERNEL_SHARED inline float copysign(float a, float b) { return copysignf(a, b); }

ONEKERNEL_SHARED inline float negate(float x) { return -x; }
ONEKERNEL_SHARED inline float abs(float x) { return fabsf(x); }
ONEKERNEL_SHARED inline float add(float a, float b) { return a + b; }
ONEKERNEL_SHARED inline float subtract(float a, float b) { return a - b; }
ONEKERNEL_SHARED inline float multiply(float a, float b) { return a * b; }
ONEKERNEL_SHARED inline float divide(float a, float b) { return a / b; }
ONEKERNEL_SHARED inline float remainder(float a, float b) { return fmodf(a, b); }  // with the sign of a
ONEKERNEL_SHARED inline float power(float a, float b) { return powf(a, b); }
// These keep a NaN.
ONEKERNEL_SHARED inline float maximum(float a, float b) { return a > b || a != a ? a : b; }
ONEKERNEL_SHARED inline float minimum(float a, float b) { return a < b || a != a ? a : b; }

// Integers wrap round.
ONEKERNEL_SHARED inline Integer negate(Integer x) { return static_cast<Integer>(0 - static_cast<Bits>(x)); }
ONEKERNEL_SHARED inline Integer abs(Integer x) { return x < 0 ? negate(x) : x; }
ONEKERNEL_SHARED inline Integer add(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Bits>(a) + static_cast<Bits>(b));
}
ONEKERNEL_SHARED inline Integer subtract(Integer a, Integer b) { return add(a, negate(b)); }
ONEKERNEL_SHARED inline Integer multiply(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Bits>(a) * static_cast<Bits>(b));
}
// Towards zero. The compiler adds a check of the divisor, so the result for 0 only has to be harmless.
ONEKERNEL_SHARED inline Integer divide(Integer a, Integer b) { return b == 0 || b == -1 ? negate(a) : a / b; }
ONEKERNEL_SHARED inline Integer remainder(Integer a, Integer b) { return b == 0 || b == -1 ? 0 : a % b; }
ONEKERNEL_SHARED inline Integer power(Integer a, Integer b) {
  if (b < 0 && a != 1 && a != -1) return 0;
  Integer result = 1;
  for (Bits rest = static_cast<Bits>(b); rest != 0; rest /= 2, a = multiply(a, a))
    if (rest % 2 == 1) result = multiply(result, a);
  return result;
}
ONEKERNEL_SHARED inline Integer maximum(Integer a, Integer b) { return a > b ? a : b; }
ONEKERNEL_SHARED inline Integer minimum(Integer a, Integer b) { return a < b ? a : b; }
ONEKERNEL_SHARED inline Integer bit_and(Integer a, Integer b) { return a & b; }
ONEKERNEL_SHARED inline Integer bit_or(Integer a, Integer b) { return a | b; }
ONEKERNEL_SHARED inline Integer bit_xor(Integer a, Integer b) { return a ^ b; }
// A count that is negative or too large shifts every bit out.
ONEKERNEL_SHARED inline Integer shift_left(Integer a, Integer b) {
  return static_cast<Bits>(b) > 63 ? 0 : static_cast<Integer>(static_cast<Bits>(a) << b);
}
ONEKERNEL_SHARED inline Integer shift_right(Integer a, Integer b) {
  return a >> (static_cast<Bits>(b) > 63 ? 63 : b);
}

template <class T>
ONEKERNEL_SHARED Integer equal(T a, T b) {
  return a == b ? 1 : 0;
}
template <class T>
ONEKERNEL_SHARED Integer not_equal(T a, T b) {
  return a != b ? 1 : 0;
}
template <class T>
ONEKERNEL_SHARED Integer less(T a, T b) {
  return a < b ? 1 : 0;
}
template <class T>
ONEKERNEL_SHARED Integer less_equal(T a, T b) {
  return a <= b ? 1 : 0;
}
template <class T>
ONEKERNEL_SHARED T select(Integer condition, T a, T b) {
  return condition != 0 ? a : b;
}

// Towards zero. C++ leaves NaN and what does not fit undefined, and here they give the least integer.
ONEKERNEL_SHARED inline Integer to_integer(float x) {
  return fabsf(x) < 0x1p63F ? static_cast<Integer>(x) : -0x7FFFFFFFFFFFFFFFLL - 1;
}

}  // namespace onekernel::tensor::scalar
