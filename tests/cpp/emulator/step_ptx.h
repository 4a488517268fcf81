// Stands in for device/ptx.cuh.
#pragma once

#include "emulator/builtins.h"
// It needs the built-ins.
#include "emulator/step_math.h"
// And this needs both.
#include "device/arguments.h"

namespace onekernel::device {

constexpr unsigned kAllLanes = 0xFFFFFFFFU;

struct Thread {
  int index = static_cast<int>(emulator::running.thread);
  int lane = index % kLanes;
  int warp = __shfl_sync(kAllLanes, index / kLanes, 0);
};

// The array's declaration becomes one of this function.
BUILTIN char (*shared_of_block()) [] { return reinterpret_cast<char (*)[]>(emulator::running.shared); }
#define shared_memory (*shared_of_block())

inline void sync_task_threads() {
  emulator::meet_at_barrier(1, kTaskThreads);
}
inline void take_task_registers() {}
inline void keep_service_registers() {}

// About a watchdog's interval passes between two looks.
inline long long nanoseconds() {
  static long long now = 0;
  return now += 1000;
}

// ---- Global and mapped memory ----

BUILTIN void check_alignment(const void* address, unsigned bytes) {
  if ((reinterpret_cast<unsigned long>(address) & (bytes - 1)) != 0)
    emulator::fault("global memory is accessed misaligned");
}

// Now and then others go first, and the host too.
BUILTIN void be_slow() {
  if (!emulator::one_in(64)) return;
  emulator::note_idle();
  emulator::yield();
}

template <class T>
BUILTIN T load_word(const void* from) {
  check_alignment(from, sizeof(T));
  be_slow();
  return *static_cast<const volatile T*>(from);
}

template <class T>
BUILTIN void store_word(void* to, T word) {
  check_alignment(to, sizeof(T));
  be_slow();
  *static_cast<volatile T*>(to) = word;
}

template <int kBytes>
inline void load_constant(unsigned* to, const void* from) {
  check_alignment(from, kBytes);
  to[0] = 0;
  __builtin_memcpy(to, from, kBytes);
}
template <int kBytes>
inline void load_relaxed(unsigned* to, const void* from) {
  load_constant<kBytes>(to, from);
}
inline unsigned load_relaxed(const void* from) { return load_word<unsigned>(from); }
inline uint4 load_relaxed_vector(const void* from) {
  uint4 words;
  load_relaxed<16>(&words.x, from);
  return words;
}

inline void prefetch(const void* from, unsigned bytes) {
  check_alignment(from, 16);
  if (!emulator::is_allocated(static_cast<const char*>(from), bytes))
    emulator::fault("a prefetch is out of bounds");
}

inline void store_relaxed(void* to, unsigned word) { store_word(to, word); }
inline void store_pair(void* to, unsigned first, unsigned second) {
  check_alignment(to, 8);
  store_word(static_cast<unsigned*>(to) + 1, second);
  store_word(to, first);
}

inline void release_increment(unsigned* counter) { ++*counter; }
inline unsigned load_acquire(const unsigned* counter) { return load_word<unsigned>(counter); }
inline void store_release(unsigned long long* to, unsigned long long word) { store_word(to, word); }
inline unsigned long long load_acquire(const unsigned long long* from) {
  return load_word<unsigned long long>(from);
}

inline unsigned load_system(const void* from) { return load_word<unsigned>(from); }
inline unsigned long long load_both_system(const void* from) { return load_word<unsigned long long>(from); }
template <int kBytes>
inline void load_system(unsigned* to, const void* from) {
  load_constant<kBytes>(to, from);
}
inline void store_pair_system(void* to, unsigned first, unsigned second) { store_pair(to, first, second); }
inline void store_system(int* to, int word) { store_word(to, word); }
inline void store_system(unsigned long long* to, unsigned long long word) { store_word(to, word); }
inline int acquire_system(const int* from) { return load_word<int>(from); }
inline unsigned long long acquire_system(const unsigned long long* from) { return load_acquire(from); }
inline void fence_system() {}

// ---- Barriers in shared memory, and bulk copies ----

using Barrier = unsigned long long;

using emulator::init_barrier;
using emulator::test_wait;
inline bool try_wait(Barrier& barrier, unsigned parity) { return test_wait(barrier, parity); }
inline void fence_for_copies() {}
inline void fence_proxies() {}
inline unsigned zero_after(unsigned /*words_read*/) { return 0; }

inline void arrive_as_warp(Barrier& barrier, unsigned /*words_read*/) {
  __syncwarp();
  if (emulator::lane() == 0) emulator::arrive(barrier);
}

inline void arrive_after(Barrier& barrier, unsigned /*words_read*/) { emulator::arrive(barrier); }

inline unsigned long long streaming_policy() { return 0; }
inline unsigned long long sharing_policy() { return 0; }
inline void start_bulk_copy(void* to, const void* from, unsigned bytes, Barrier& landed,
                            unsigned long long /*policy*/) {
  emulator::start_bulk_copy(to, from, bytes, landed);
}

template <unsigned kMost>
void start_bulk_copies(unsigned count, void* to, unsigned to_pitch, const char* from, unsigned from_pitch,
                       unsigned bytes, Barrier& landed, unsigned long long /*policy*/) {
  if (count == 0 || count > kMost) emulator::fault("a slot has too many copies, or none");
  for (unsigned long i = 1; i < count; ++i)
    emulator::add_bulk_copy(static_cast<char*>(to) + i * to_pitch, from + i * from_pitch, bytes, landed);
  emulator::start_bulk_copy(to, from, bytes, landed);
}

inline void start_word_copy(unsigned& to, const unsigned* from) {
  emulator::start_copy(reinterpret_cast<char*>(&to), reinterpret_cast<const char*>(from), 4, 4);
}
inline void wait_for_word_copies() {
  emulator::group_copies();
  emulator::wait_for_copies(0);
}

inline void start_streaming_copy_if(bool wanted, void* to, const void* from) {
  if (wanted) emulator::start_copy(static_cast<char*>(to), static_cast<const char*>(from), 16);
}
inline void group_small_copies() { emulator::group_copies(); }
template <int kPending>
inline void wait_for_small_copies() {
  emulator::wait_for_copies(kPending);
}

// ---- Arithmetic ----

using emulator::mma_bfloat16;
using emulator::mma_float16;
using emulator::multiply_add_bfloat16;
using emulator::multiply_add_float16;
using emulator::round_to_bfloat16;
using emulator::round_to_float16;
using emulator::transpose_8x8;
using emulator::widen_float16;

template <int kHalf = 0>
BUILTIN unsigned twice(unsigned word) {
  return (word >> 16 * kHalf & 0xFFFFU) * 0x10001U;
}
template <unsigned kMask>
BUILTIN unsigned masked_or(unsigned word, unsigned other) {
  return (word & kMask) | other;
}

inline float fast_exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }

BUILTIN float max_or_nan(float a, float b) {
  return a != a || b != b ? __uint_as_float(0x7FFFFFFFU) : a < b ? b : a;
}
inline float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }

}  // namespace onekernel::device
