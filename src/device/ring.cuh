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
  // `words_read` must depend on each of the warp's reads of the slot.
  __device__ void release(unsigned words_read) {
    arrive_as_warp(control().empty[slot], words_read);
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

// Goes through a worker's loads a slot's worth at a time, and round again for the next step.
class LoadCursor {
 public:
  __device__ LoadCursor(const Arguments& arguments, const WorkerRecord& worker)
      : load_(fetch(arguments, worker, 0)) {
    fetch_next(arguments, worker);
  }

  [[nodiscard]] __device__ const char* address(const Arguments& arguments) const {
    return arguments.memory + static_cast<unsigned long long>(load_.offset) * kOffsetUnit +
           static_cast<unsigned long long>(tile_) * load_.tile_bytes + along_;
  }
  [[nodiscard]] __device__ unsigned bytes() const { return min(load_.tile_bytes - along_, kSlotBytes); }
  [[nodiscard]] __device__ int queue_depth() const { return load_.queue_depth; }

  __device__ void advance(const Arguments& arguments, const WorkerRecord& worker) {
    const unsigned group = tile_ / kGroupTiles * kGroupTiles;
    if (++tile_ < min(group + kGroupTiles, load_.tiles)) return;
    if (along_ += kSlotBytes; along_ < load_.tile_bytes) {
      tile_ = group;
      return;
    }
    along_ = 0;
    if (tile_ < load_.tiles) return;
    tile_ = 0;
    load_ = next_;
    fetch_next(arguments, worker);
  }

 private:
  __device__ static LoadRecord fetch(const Arguments& arguments, const WorkerRecord& worker, int index) {
    unsigned words[4];
    load_constant<16>(words, arguments.loads + worker.first_load + index);
    return {words[0], words[1], words[2], static_cast<int>(words[3])};
  }
  __device__ void fetch_next(const Arguments& arguments, const WorkerRecord& worker) {
    if (++next_index_ == worker.loads) next_index_ = 0;
    next_ = fetch(arguments, worker, next_index_);
  }

  LoadRecord load_;
  LoadRecord next_;
  int next_index_ = 0;
  unsigned tile_ = 0;
  unsigned along_ = 0;
};

// One thread, until the tasks have finished.
template <class Kernel>
__device__ __forceinline__ void feed_ring(const Arguments& arguments, const WorkerRecord& worker) {
  RingCursor<Kernel> head;
  RingCursor<Kernel> oldest;
  int in_flight = 0;
  // This waits on memory alone, so it always ends.
  const auto limit_in_flight = [&](int most) {
    for (; in_flight > most; --in_flight, oldest.advance())
      while (!try_wait(control().full[oldest.slot], oldest.parity)) {
      }
  };
  LoadCursor next(arguments, worker);
  while (!control().finished) {
    limit_in_flight(next.queue_depth() - 1);
    while (!try_wait(control().empty[head.slot], head.parity ^ 1))
      if (control().finished) return limit_in_flight(0);
    start_bulk_copy(head.data(), next.address(arguments), next.bytes(), control().full[head.slot],
                    streaming_policy());
    ++in_flight;
    head.advance();
    next.advance(arguments, worker);
  }
  // A copy must not land in shared memory that the block has given up.
  limit_in_flight(0);
}

}  // namespace onekernel::device
