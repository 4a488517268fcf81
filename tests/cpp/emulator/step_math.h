// The part of CUDA's math library that the step kernel calls. <cmath> would take longer to compile.
#pragma once

#include "emulator/builtins.h"

// Code that the host shares takes the device's branch.
#define __CUDACC__

#pragma GCC visibility push(default)
extern "C" {
float erff(float), expf(float), fabsf(float), fmaf(float, float, float), fmaxf(float, float),
    fminf(float, float);
float log1pf(float), logf(float), nextafterf(float, float), sqrtf(float), tanhf(float);
double rint(double);
}
#pragma GCC visibility pop

BUILTIN bool isnan(float x) { return x != x; }
BUILTIN float __expf(float x) { return expf(x); }
BUILTIN float __logf(float x) { return logf(x); }
BUILTIN float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float sinpif(float x) { return static_cast<float>(__builtin_sin(x * 3.141592653589793)); }
inline float cospif(float x) { return static_cast<float>(__builtin_cos(x * 3.141592653589793)); }

// For integers. As in CUDA, an unsigned one makes both unsigned.
template <class A, class B>
BUILTIN auto min(A a, B b) -> decltype(a + b) {
  return a < b ? a : b;
}
template <class A, class B>
BUILTIN auto max(A a, B b) -> decltype(a + b) {
  return a < b ? b : a;
}
