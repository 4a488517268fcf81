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

// The most copies in flight for a worker whose tasks have slots to go on with. That nearly fills the memory's
// queues, and leaves the rest to the workers that the others are waiting for.
constexpr int kAheadDepth = 2;

// One thread, until the tasks have finished. Going round the ring, `read` is the first slot that the tasks
// have not handed back, `landing` the first whose copy is in flight, and `head` the next to fill.
template <class Kernel>
__device__ __forceinline__ void feed_ring(const Arguments& arguments, const WorkerRecord& worker) {
  RingCursor<Kernel> read;
  RingCursor<Kernel> landing;
  RingCursor<Kernel> head;
  int taken = 0;
  int in_flight = 0;
  LoadCursor next(arguments, worker);
  while (!control().finished) {
    const bool is_full = taken == Kernel::kSlots;
    if (taken < next.queue_depth() || (!is_full && in_flight < kAheadDepth)) {
      start_bulk_copy(head.data(), next.address(arguments), next.bytes(), control().full[head.slot],
                      streaming_policy());
      ++in_flight;
      ++taken;
      head.advance();
      next.advance(arguments, worker);
      continue;
    }
    const bool landed = in_flight > 0 && test_wait(control().full[landing.slot], landing.parity);
    Barrier& empty = control().empty[read.slot];
    if (taken > in_flight && (is_full ? try_wait(empty, read.parity) : test_wait(empty, read.parity))) {
      --taken;
      read.advance();
    }
    if (landed) {
      --in_flight;
      landing.advance();
    }
  }
  // A copy must not land in shared memory that the block has given up. This waits on memory alone.
  for (; in_flight > 0; --in_flight, landing.advance())
    while (!try_wait(control().full[landing.slot], landing.parity)) {
    }
}

}  // namespace onekernel::device
