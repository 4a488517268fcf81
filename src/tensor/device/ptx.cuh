// All that the tensor kernel asks of the hardware beyond CUDA's built-in functions. The tests' emulator
// replaces this header, so only a GPU can check it.
#pragma once

#include "device/ptx.cuh"
#include "tensor/device/arguments.h"

namespace onekernel::tensor::device {

// NOLINTBEGIN(misc-unused-using-decls): the other headers use them
using onekernel::device::kAllLanes;
using onekernel::device::load_acquire;
using onekernel::device::mma_bfloat16;
using onekernel::device::mma_float16;
using onekernel::device::nanoseconds;
using onekernel::device::release_increment;
using onekernel::device::round_to_bfloat16;
using onekernel::device::round_to_float16;
using onekernel::device::store_system;
using onekernel::device::sync_task_threads;
using onekernel::device::Thread;
using onekernel::device::widen_float16;
// NOLINTEND(misc-unused-using-decls)

extern __shared__ __align__(128) char shared_memory[];

template <class T>
__device__ __forceinline__ T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory + offset);
}

// Accesses through it are ordinary ones to global memory, which an acquire and a barrier order.
template <class T>
__device__ __forceinline__ T* global_at(Word address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// Orders all memory accesses among the threads that run tasks and the courier's warp.
__device__ inline void sync_with_courier() {
  asm volatile("bar.sync 2, %0;" ::"n"(kTaskThreads + kLanes) : "memory");
}

__device__ inline unsigned cycles() {
  unsigned now;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
  return now;
}

// Starts to copy `bytes` of a piece from L2 to shared memory, and to fill the rest of it with zeros. Both
// addresses are aligned to a piece.
template <Reuse kReuse>
__device__ inline void start_copy(int to, Word from, int bytes) {
  const unsigned address = onekernel::device::shared_address(shared_memory) + to;
  if constexpr (kReuse == Reuse::none) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(address),
                 "l"(from), "r"(bytes), "l"(onekernel::device::streaming_policy())
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(bytes)
                 : "memory");
  }
}

// Makes a group of the copies that this thread has started since the last one. It may be empty.
__device__ inline void group_copies() { onekernel::device::group_small_copies(); }

// Until all of this thread's groups but the latest kPending have landed. Other threads need a barrier too.
template <int kPending>
__device__ inline void wait_for_copies() {
  onekernel::device::wait_for_small_copies<kPending>();
}

// Asks for whole pieces to be brought into L2. It orders nothing, and changes no result.
__device__ inline void prefetch(Word from, int bytes) {
  onekernel::device::prefetch(global_at<char>(from), bytes);
}

template <bool kTransposed>
__device__ inline uint4 load_matrices(int line) {
  return onekernel::device::load_matrices<kTransposed>(onekernel::device::shared_address(shared_memory) +
                                                       line);
}

}  // namespace onekernel::tensor::device
