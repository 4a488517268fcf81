// Stands in for tensor/device/ptx.cuh.
#pragma once

#include "emulator/builtins.h"
#include "tensor/device/arguments.h"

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
inline void store_system(int* to, int word) { *to = word; }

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

using emulator::mma_bfloat16;
using emulator::mma_float16;
using emulator::round_to_bfloat16;
using emulator::round_to_float16;
using emulator::widen_bfloat16;
using emulator::widen_float16;

}  // namespace onekernel::tensor::device
