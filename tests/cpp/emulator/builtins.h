// Stands in for CUDA's built-ins, when a kernel is compiled for the host.
#pragma once

#pragma GCC visibility push(default)
#include "emulator/instructions.h"
#pragma GCC visibility pop

// Kernels are not optimized, so each call would cost.
#define BUILTIN [[gnu::always_inline]] inline

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __align__(bytes)
#define __launch_bounds__(...)
#define threadIdx (uint2{emulator::running.thread, 0})
#define blockIdx (uint2{emulator::running.block, 0})
#define gridDim (uint2{emulator::running.blocks, 1})

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

namespace emulator {

BUILTIN unsigned lane() { return running.thread % kLanes; }

template <class... Parameters>
constexpr Kernel kernel_of(void (*)(Parameters...), void (*run)(void**)) {
  return {run, {sizeof(Parameters)...}};
}

template <class Only>
void call(void (*kernel)(Only), void** parameters) {
  kernel(*static_cast<Only*>(parameters[0]));
}
template <class First, class Second>
void call(void (*kernel)(First, Second), void** parameters) {
  kernel(*static_cast<First*>(parameters[0]), *static_cast<Second*>(parameters[1]));
}

}  // namespace emulator

#define EXPORT_KERNEL(name, kernel)                                       \
  extern "C" [[gnu::visibility("default")]] const emulator::Kernel name = \
      emulator::kernel_of(kernel, [](void** parameters) { emulator::call(kernel, parameters); });

// ---- Threads together. Only whole warps are emulated. ----

BUILTIN void __syncwarp() { emulator::meet_warp(emulator::kSync, {}); }
BUILTIN void __syncthreads() { emulator::meet_at_barrier(0, emulator::running.threads); }

inline void __nanosleep(unsigned /*nanoseconds*/) {
  emulator::note_idle();
  emulator::yield();
}

template <class T>
BUILTIN T __shfl_sync(unsigned lanes, T value, int from) {
  if constexpr (sizeof(T) == 8) {
    const auto halves = __builtin_bit_cast(uint2, value);
    return __builtin_bit_cast(T,
                              uint2{__shfl_sync(lanes, halves.x, from), __shfl_sync(lanes, halves.y, from)});
  } else if constexpr (sizeof(T) < 4) {
    return static_cast<T>(emulator::shuffle(value, from));
  } else {
    return __builtin_bit_cast(T, emulator::shuffle(__builtin_bit_cast(unsigned, value), from));
  }
}
template <class T>
BUILTIN T __shfl_xor_sync(unsigned lanes, T value, int mask) {
  return __shfl_sync(lanes, value, emulator::lane() ^ mask);
}
template <class T>
BUILTIN T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  return __shfl_sync(lanes, value, emulator::lane() - (emulator::lane() < distance ? 0 : distance));
}

BUILTIN unsigned __ballot_sync(unsigned /*lanes*/, bool vote) { return emulator::ballot(vote); }
BUILTIN bool __any_sync(unsigned /*lanes*/, bool vote) { return emulator::ballot(vote) != 0; }
// A warp that is not agreed is most likely waiting.
inline bool __all_sync(unsigned /*lanes*/, bool vote) {
  const bool all = emulator::ballot(!vote) == 0;
  if (!all) emulator::note_idle();
  return all;
}

inline unsigned __reduce_max_sync(unsigned /*lanes*/, unsigned value) { return emulator::largest(value); }
inline int __reduce_max_sync(unsigned /*lanes*/, int value) {
  return emulator::largest(value ^ 0x80000000U) ^ 0x80000000U;
}
template <class T>
T __reduce_min_sync(unsigned lanes, T value) {
  return ~__reduce_max_sync(lanes, ~value);
}

// Fibers only switch when they say so.
template <class T, class Value>
T atomicAdd(T* to, Value value) {
  return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}
inline void atomicMax(int* to, int value) { *to = value > *to ? value : *to; }
template <class T, class Value>
T atomicOr(T* to, Value value) {
  return __atomic_fetch_or(to, value, __ATOMIC_RELAXED);
}

// ---- Arithmetic ----

BUILTIN float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
BUILTIN unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
BUILTIN int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
BUILTIN int __ffs(int bits) { return __builtin_ffs(bits); }
BUILTIN int __ffsll(long long bits) { return __builtin_ffsll(bits); }
BUILTIN int __clz(int bits) { return __builtin_clz(bits); }
BUILTIN int __clzll(long long bits) { return __builtin_clzll(bits); }
BUILTIN int __popc(unsigned bits) { return __builtin_popcount(bits); }
BUILTIN int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
