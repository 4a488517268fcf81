// Stands in for CUDA's built-ins and for tensor/device/ptx.cuh, when a kernel is compiled for the host. Warp
// instructions follow the fragment layouts of the PTX manual.
#pragma once

#include "tensor/device/arguments.h"
#include "tensor_gpu/emulator/machine.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define threadIdx (uint2{emulator::running.thread, 0})
#define blockIdx (uint2{emulator::running.block, 0})

struct uint2 {
  unsigned x, y;
};
struct uint4 {
  unsigned x, y, z, w;
};

namespace emulator {

enum Instruction { kSync, kShuffle, kVote, kMatrices, kMma };

inline unsigned lane() { return running.thread % 32; }

template <class First, class Second>
constexpr Kernel kernel_of(void (*)(First, Second), void (*run)(void**)) {
  return {run, {sizeof(First), sizeof(Second)}};
}

template <class First, class Second>
void call(void (*kernel)(First, Second), void** parameters) {
  kernel(*static_cast<First*>(parameters[0]), *static_cast<Second*>(parameters[1]));
}

}  // namespace emulator

#define EXPORT_KERNEL(name, kernel)        \
  extern "C" const emulator::Kernel name = \
      emulator::kernel_of(kernel, [](void** parameters) { emulator::call(kernel, parameters); });

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline void __syncwarp() { emulator::meet_warp(emulator::kSync, {}); }
inline void __syncthreads() { emulator::meet_at_barrier(0, onekernel::tensor::device::kBlockThreads); }

inline void __nanosleep(unsigned /*nanoseconds*/) {
  emulator::note_idle();
  emulator::yield();
}

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int mask) {
  emulator::Offer offer{};
  __builtin_memcpy(&offer, &value, sizeof(T));
  const emulator::Offer* offers = emulator::meet_warp(emulator::kShuffle, offer);
  __builtin_memcpy(&value, offers + (emulator::lane() ^ mask), sizeof(T));
  return value;
}

inline bool __all_sync(unsigned /*lanes*/, bool vote) {
  const emulator::Offer* offers = emulator::meet_warp(emulator::kVote, {{vote}});
  for (int lane = 0; lane < 32; ++lane)
    if (offers[lane].words[0] == 0) return false;
  return true;
}

namespace onekernel::tensor::device {

constexpr unsigned kAllLanes = 0xFFFFFFFFU;

struct Thread {
  int index = static_cast<int>(emulator::running.thread);
  int lane = index % kLanes;
  int warp = index / kLanes;

  Thread() { __syncwarp(); }  // the real one shuffles
};

template <class T>
T* shared_at(int offset) {
  if (offset < 0 || offset + sizeof(T) > emulator::running.shared_bytes || offset % alignof(T) != 0)
    emulator::fault("shared memory is accessed out of bounds, or misaligned");
  return reinterpret_cast<T*>(emulator::running.shared + offset);
}

template <class T>
T* global_at(Word address) {
  if (address % alignof(T) != 0) emulator::fault("global memory is accessed misaligned");
  return reinterpret_cast<T*>(address);
}

inline void sync_task_threads() { emulator::meet_at_barrier(1, kTaskThreads); }
inline void sync_with_courier() { emulator::meet_at_barrier(2, kTaskThreads + kLanes); }

inline long long nanoseconds() {
  static long long now = 0;
  return now += 50;
}
inline unsigned cycles() { return static_cast<unsigned>(nanoseconds()); }

inline unsigned load_acquire(const unsigned* counter) {
  emulator::note_idle();
  return *static_cast<const volatile unsigned*>(counter);
}
inline void release_increment(unsigned* counter) { ++*counter; }
inline void store_to_host(int* to, int word) { *to = word; }

struct alignas(kPieceBytes) Piece {
  unsigned short numbers[8];
};

template <Reuse>
void start_copy(int to, Word from, int bytes) {
  emulator::start_copy(reinterpret_cast<char*>(shared_at<Piece>(to)), global_at<const char>(from), bytes);
}
using emulator::group_copies;
template <int kPending>
void wait_for_copies() {
  emulator::wait_for_copies(kPending);
}

inline void prefetch(Word from, int bytes) {
  if (bytes <= 0 || (from | bytes) % kPieceBytes != 0 ||
      !emulator::is_allocated(global_at<char>(from), bytes))
    emulator::fault("a prefetch is out of bounds, or misaligned");
}

template <bool kTransposed>
uint4 load_matrices(int line) {
  emulator::Offer offer{};
  __builtin_memcpy(&offer, shared_at<Piece>(line), kPieceBytes);
  const emulator::Offer* lines = emulator::meet_warp(emulator::kMatrices, offer);
  const unsigned g = emulator::lane() / 4;
  const unsigned q = emulator::lane() % 4;
  unsigned words[4];
  for (int m = 0; m < 4; ++m) {
    const auto number = [&](unsigned i) { return lines[8 * m + i].words[g / 2] >> g % 2 * 16 & 0xFFFF; };
    words[m] = kTransposed ? number(2 * q) | number(2 * q + 1) << 16 : lines[8 * m + g].words[q];
  }
  return {words[0], words[1], words[2], words[3]};
}

inline float widen_bfloat16(unsigned short bits) { return __uint_as_float(unsigned{bits} << 16); }
inline float widen_float16(unsigned short bits) {
  const unsigned sign = (bits & 0x8000U) << 16;
  const unsigned rest = (bits & 0x7FFFU) << 13;
  return rest >= 0x0F800000U ? __uint_as_float(sign | rest | 0x7F800000U)
                             : __uint_as_float(sign | rest) * 0x1p112F;
}

inline unsigned round_to_bfloat16(float low, float high) {
  const auto nearest = [](float x) {
    const auto bits = __builtin_bit_cast(unsigned, x);
    return x != x ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16 & 1)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;
}
inline unsigned round_to_float16(float low, float high) {
  const auto nearest = [](float x) -> unsigned {
    return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
  };
  return nearest(low) | nearest(high) << 16;
}

template <float (*kWiden)(unsigned short)>
void mma(float (&c)[4], uint4 a, uint2 b) {
  const emulator::Offer* lanes = emulator::meet_warp(emulator::kMma, {{a.x, a.y, a.z, a.w, b.x, b.y}});
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = emulator::lane() / 4 + i / 2 * 8;
    const unsigned column = emulator::lane() % 4 * 2 + i % 2;
    for (unsigned k = 0; k < 16; k += 2) {
      const unsigned left = lanes[row % 8 * 4 + k % 8 / 2].words[row / 8 + k / 8 * 2];
      const unsigned right = lanes[column * 4 + k % 8 / 2].words[4 + k / 8];
      c[i] += kWiden(left & 0xFFFF) * kWiden(right & 0xFFFF) + kWiden(left >> 16) * kWiden(right >> 16);
    }
  }
}
inline void mma_bfloat16(float (&c)[4], uint4 a, uint2 b) { mma<widen_bfloat16>(c, a, b); }
inline void mma_float16(float (&c)[4], uint4 a, uint2 b) { mma<widen_float16>(c, a, b); }

}  // namespace onekernel::tensor::device
