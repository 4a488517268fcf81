// The ring of weights, as the tasks and the feeders go round it.
#pragma once

#include "device/math.cuh"
#include "device/shared.cuh"

namespace onekernel::device {

// A place in the ring. The feeder and each task thread go round it with one of their own.
template <class Kernel>
struct RingCursor {
  // A slot's barrier waits for a part of each of so many tiles.
  static constexpr int kTiles = Kernel::kRows == kMaxWidth ? 1 : kBatchSlotTiles;
  static constexpr int kBytes = Kernel::kRows == kMaxWidth ? Kernel::kSlotBytes : kBatchSlotBytes;
  static constexpr int kTileBytes = kBytes / kTiles;
  static constexpr int kFeeders = Kernel::kRows == kMaxWidth ? 1 : kBatchFeeders;
  static_assert(Kernel::kSlots % kFeeders == 0);

  int slot = 0;
  unsigned parity = 0;

  [[nodiscard]] __device__ uint4* data() const {
    return reinterpret_cast<uint4*>(shared_memory + kControlBytes + Kernel::kScratchBytes + slot * kBytes);
  }
  __device__ void advance(int slots = 1) {
    if (slot += slots; slot < Kernel::kSlots) return;
    slot = slots == 1 ? 0 : slot - Kernel::kSlots;
    parity ^= 1;
  }

  // For a warp that runs a task: waits for the next slot, and later hands it back.
  [[nodiscard]] __device__ const uint4* acquire() const {
    wait_until([&] { return try_wait(control().full[slot], parity); });
    return data();
  }
  // `words_read` must depend on each of the warp's reads of the slot.
  __device__ void release(unsigned words_read) {
    arrive_as_warp(control().empty[slot], words_read);
    advance();
  }
};

// A task thread's place in the batch kernel, and in its warp's queue of inputs.
template <class Kernel>
struct BatchCursor : RingCursor<Kernel> {
  unsigned input_parities = 0;  // a bit for each place

  __device__ static Barrier& input_landed(int warp, int place) {
    return reinterpret_cast<Barrier*>(RingCursor<Kernel>{Kernel::kSlots}.data())[warp * kInputPlaces + place];
  }

  // It waits on memory alone, and must not end early: the copy would land in what is used next.
  __device__ void wait_for_input(int warp, int place) {
    while (!__all_sync(kAllLanes, try_wait(input_landed(warp, place), input_parities >> place & 1))) {
    }
    input_parities ^= 1 << place;
  }
};

template <class Kernel>
__device__ inline void init_ring() {
  for (int slot = 0; slot < Kernel::kSlots; ++slot) {
    init_barrier(control().full[slot], RingCursor<Kernel>::kTiles);
    init_barrier(control().empty[slot], kWarps);
  }
  if constexpr (Kernel::kRows == kBatchWidth)
    for (int i = 0; i < kWarps * kInputPlaces; ++i) init_barrier(BatchCursor<Kernel>::input_landed(0, i), 1);
  fence_for_copies();
}

}  // namespace onekernel::device
