// Stands in for device/wide/ptx.cuh, but for describe_lines(), which has no PTX and is the real one.
#pragma once

#include "device/ptx.cuh"

#pragma GCC visibility push(default)
#include "emulator/wide_instructions.h"
#pragma GCC visibility pop

namespace onekernel::device::wide {

template <class T>
BUILTIN T __ldg(const T* from) {
  return *from;
}
BUILTIN void* __cvta_global_to_generic(unsigned long long address) {
  return reinterpret_cast<void*>(address);
}

inline unsigned shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - emulator::running.shared + emulator::kFirstSharedAddress;
}

// A block begins with these.
inline void init_barrier(Barrier& barrier, int arrivals) {
  emulator::begin_wide_block();
  emulator::init_barrier(barrier, arrivals);
}
using emulator::expect_bytes;
using emulator::start_expected_copy;
inline bool try_wait(Barrier& barrier, unsigned parity) {
  emulator::land_expected_copies(barrier);
  return test_wait(barrier, parity);
}

inline void start_small_copy(void* to, const void* from, bool exists) {
  emulator::start_copy(static_cast<char*>(to), static_cast<const char*>(from), exists ? 16 : 0);
}

inline void sync_squad(int squad) { emulator::meet_at_barrier(2 + squad, 4 * kLanes); }

template <int kCount, int kOperands>
void begin_wgmmas(float (&)[kCount], uint4 (&)[kOperands]) {
  emulator::fence_wgmmas();
}

template <int kCount>
void end_wgmmas(float (&)[kCount]) {
  emulator::group_wgmmas();
  emulator::wait_for_wgmmas(0);
}

template <bool kIsBfloat16, int kColumns, bool kLinesAreDepth = false>
void wgmma(float* c, uint4 a, unsigned long long b) {
  emulator::start_wgmma({kIsBfloat16, kColumns, kLinesAreDepth}, c, a, b);
}

}  // namespace onekernel::device::wide
