// What NVRTC declares by itself, so that clang-tidy can parse device code without a CUDA toolkit.
#pragma once
#pragma clang system_header

#ifndef __CUDACC__
#define __CUDACC__
#endif
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

struct uint2 {
  unsigned x, y;
};
struct uint3 {
  unsigned x, y, z;
};
struct uint4 {
  unsigned x, y, z, w;
};
struct float2 {
  float x, y;
};
struct float4 {
  float x, y, z, w;
};
extern const __device__ uint3 threadIdx, blockIdx, blockDim, gridDim;

#pragma clang force_cuda_host_device begin
template <class T>
T __ldg(const T*);
template <class T>
T __ldcs(const T*);
template <class T>
T __shfl_sync(unsigned, T, int, int = 32);
template <class T>
T __shfl_xor_sync(unsigned, T, int, int = 32);
template <class T>
T __reduce_min_sync(unsigned, T);
template <class T>
T __reduce_max_sync(unsigned, T);
template <class A, class B>
decltype(A() + B()) min(A, B);
template <class A, class B>
decltype(A() + B()) max(A, B);
template <class T>
T __shfl_up_sync(unsigned, T, int, int = 32);
template <class T, class U>
T atomicAdd(T*, U);
unsigned atomicOr(unsigned*, unsigned), __ballot_sync(unsigned, int);
int atomicMax(int*, int);
int __ffs(int), __ffsll(long long), __popc(unsigned), __popcll(unsigned long long), __clz(int),
    __clzll(long long), __float_as_int(float);
float nextafterf(float, float), __logf(float);
int __all_sync(unsigned, int), __any_sync(unsigned, int);
void __syncwarp(unsigned = ~0U), __nanosleep(unsigned);
unsigned long __cvta_generic_to_shared(const void*);
void* __cvta_global_to_generic(unsigned long);
unsigned __float_as_uint(float);
float __uint_as_float(unsigned);
bool isnan(float);
double rint(double);
long clock();
float expf(float), __expf(float), sqrtf(float), rsqrtf(float), tanhf(float), erff(float), sinpif(float),
    cospif(float);
float fmaxf(float, float), fminf(float, float), __fdividef(float, float), fmaf(float, float, float);
float exp2f(float), expm1f(float), logf(float), log2f(float), log10f(float), log1pf(float), erfcf(float);
float sinf(float), cosf(float), tanf(float), asinf(float), acosf(float), atanf(float), atan2f(float, float);
float sinhf(float), coshf(float), asinhf(float), acoshf(float), atanhf(float), powf(float, float);
float floorf(float), ceilf(float), rintf(float), truncf(float), fabsf(float), copysignf(float, float),
    fmodf(float, float);
#pragma clang force_cuda_host_device end
