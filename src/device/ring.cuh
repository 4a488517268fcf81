// The ring of weights. Weights depend on nothing, so the feeder copies them as far ahead of the tasks as
// there are free slots: across stages, layers and steps.
#pragma once

#include "device/math.cuh"
#include "device/shared.cuh"

namespace onekernel::device {

// A place in the ring. The feeder and each task thread go round it with one of their own.
template <class Kernel>
struct RingCursor {
  int slot = 0;
  unsigned parity = 0;

  [[nodiscard]] __device__ uint4* data() const {
    return reinterpret_cast<uint4*>(shared_memory + kControlBytes + Kernel::kScratchBytes +
                                    slot * kSlotBytes);
  }
  __device__ void advance() {
    if (++slot < Kernel::kSlots) return;
    slot = 0;
    parity ^= 1;
  }

  // For a warp that runs a task: waits for the next slot, and later hands it back.
  [[nodiscard]] __device__ const uint4* acquire() const {
    wait_until([&] { return try_wait(control().full[slot], parity); });
    return data();
  }
  __device__ void release() {
    arrive_as_warp(control().empty[slot]);
    advance();
  }
};

template <class Kernel>
__device__ inline void init_ring() {
  for (int slot = 0; slot < Kernel::kSlots; ++slot) {
    init_barrier(control().full[slot], 1);
    init_barrier(control().empty[slot], kWarps);
  }
  fence_for_copies();
}

// One thread. It goes through the worker's loads again and again, until the tasks have finished.
template <class Kernel>
class Feeder {
 public:
  __device__ void run(const Arguments& arguments, const WorkerRecord& worker) {
    if (worker.loads == 0) return;
    const LoadRecord* loads = arguments.loads + worker.first_load;
    LoadRecord next = fetch(loads);
    for (int i = 0; !control().finished;) {
      const LoadRecord load = next;
      if (++i == worker.loads) i = 0;
      next = fetch(loads + i);
      feed(arguments.memory + static_cast<long long>(load.offset) * kOffsetUnit, load);
    }
    // A copy must not land in shared memory that the block has given up.
    limit_in_flight(0);
  }

 private:
  __device__ static LoadRecord fetch(const LoadRecord* record) {
    unsigned words[4];
    load_constant<16>(words, record);
    return {words[0], words[1], words[2], static_cast<int>(words[3])};
  }

  __device__ void feed(const char* weights, const LoadRecord& load) {
    for (unsigned group = 0; group < load.tiles; group += kGroupTiles)
      for (unsigned along = 0; along < load.tile_bytes; along += kSlotBytes)
        for (unsigned tile = group; tile < min(group + kGroupTiles, load.tiles); ++tile) {
          limit_in_flight((load.queue_depth & 255) - 1);
          while (!try_wait(control().empty[head_.slot], head_.parity ^ 1))
            if (control().finished) return;
#ifdef X_PACE
          {
            const int pace = load.queue_depth >> 8;
            unsigned now = clock();
            while (due_ - now < 20000u) now = clock();
            due_ = (now - due_ > X_PACE ? now - X_PACE : due_) +
                   pace * min(load.tile_bytes - along, kSlotBytes) / kSlotBytes;
          }
#endif
          start_bulk_copy(
              head_.data(), weights + static_cast<unsigned long long>(tile) * load.tile_bytes + along,
              min(load.tile_bytes - along, kSlotBytes), control().full[head_.slot], streaming_policy());
          head_.advance();
          ++in_flight_;
        }
  }

  // This waits on memory alone, so it always ends.
  __device__ void limit_in_flight(int most) {
    for (; in_flight_ > most; --in_flight_, oldest_.advance())
      while (!try_wait(control().full[oldest_.slot], oldest_.parity)) {
      }
  }

  RingCursor<Kernel> head_;
  RingCursor<Kernel> oldest_;
  int in_flight_ = 0;
  unsigned due_ = clock();
};

}  // namespace onekernel::device
