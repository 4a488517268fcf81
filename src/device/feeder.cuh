// Weights depend on nothing, so they are copied as far ahead of the tasks as the ring has free slots: across
// stages, layers and steps. Only experts wait, for their route.
#pragma once

#include "device/next_step.cuh"
#include "device/ring.cuh"
#include "device/routes.cuh"

namespace onekernel::device {

// Goes through a worker's loads a slot's worth at a time, and round again for the next step. With several
// models, it waits until it is told whose that is, or the tasks have finished.
template <class Kernel>
class LoadCursor {
  using Ring = RingCursor<Kernel>;
  static constexpr bool kIsBatch = Kernel::kRows == kBatchWidth;

 public:
  __device__ LoadCursor(const Arguments& arguments, const WorkerRecord& worker, int feeder = 0)
      : feeder_(feeder) {
    if constexpr (Kernel::kHasRoutes) {
      if constexpr (Kernel::kModels == 1) next_ = fetch(arguments, worker.first_load);
      follow_routes(arguments, worker);
    } else if constexpr (Kernel::kModels > 1) {
      begin_step(arguments, worker);
    } else {
      load_ = fetch(arguments, worker.first_load);
      fetch_next(arguments, worker);
    }
  }

  // Past the last tile, a slot gets only what its barrier needs to see a copy.
  __device__ void copy(const Arguments& arguments, const Ring& to) const {
    if constexpr (!kIsBatch && Kernel::kHasFormats)
      return start_bulk_copies<kMostSlotTiles>(tiles(), to.data(), part_bytes(), address(arguments),
                                               shape().pitch(), bytes(), control().full[to.slot],
                                               streaming_policy());
#pragma unroll
    for (unsigned i = 0; i < Ring::kTiles; ++i) {
      const bool exists = i == 0 || tile_ + i < load_.tiles;
      start_bulk_copy(to.data() + i * Ring::kTileBytes / sizeof(uint4), address(arguments, exists ? i : 0),
                      exists ? bytes() : sizeof(uint4), control().full[to.slot], streaming_policy());
    }
  }
  [[nodiscard]] __device__ const char* address(const Arguments& arguments, unsigned tile = 0) const {
    return arguments.memory + static_cast<unsigned long long>(load_.offset) * kOffsetUnit +
           static_cast<unsigned long long>(tile_ + tile) * shape().pitch() + along_;
  }
  // In the step kernel, the slot has so many bytes of each of so many tiles.
  [[nodiscard]] __device__ unsigned bytes() const { return min(shape().bytes() - along_, part_bytes()); }
  [[nodiscard]] __device__ unsigned tiles() const {
    return Kernel::kHasFormats ? min(shape().slot_tiles(), load_.tiles - tile_) : 1;
  }
  [[nodiscard]] __device__ int queue_depth() const { return static_cast<int>(load_.depths & 0xFFFF); }
  [[nodiscard]] __device__ int scout_slots() const { return static_cast<int>(load_.depths >> 16); }

  __device__ void advance(const Arguments& arguments, const WorkerRecord& worker) {
    const unsigned group = tile_ / kGroupTiles * kGroupTiles;
    if (tile_ += kIsBatch ? Ring::kTiles : shape().slot_tiles();
        tile_ < min(group + kGroupTiles, load_.tiles))
      return;
    if (along_ += part_bytes(); along_ < shape().bytes()) {
      tile_ = group;
      return;
    }
    along_ = 0;
    if (tile_ < load_.tiles) return;
    tile_ = 0;
    if constexpr (Kernel::kHasRoutes) return follow_routes(arguments, worker);
    if (Kernel::kModels > 1 && next_index_ == end_) return begin_step(arguments, worker);
    load_ = next_;
    fetch_next(arguments, worker);
  }

 private:
  [[nodiscard]] __device__ TileShape<Kernel::kHasFormats> shape() const { return {load_.shape}; }
  // Of a tile, in a slot that is not its last.
  [[nodiscard]] __device__ unsigned part_bytes() const {
    return shape().span_bytes() * (kIsBatch ? 1 : kSlotSpans);
  }

  __device__ static LoadRecord fetch(const Arguments& arguments, int index) {
    unsigned words[4];
    load_constant<16>(words, arguments.loads + index);
    return {words[0], words[1], words[2], words[3]};
  }
  __device__ void fetch_next(const Arguments& arguments, const WorkerRecord& worker) {
    if constexpr (Kernel::kModels > 1) {
      if (++next_index_ < end_) next_ = fetch(arguments, next_index_);
    } else {
      if (++next_index_ == worker.loads) next_index_ = 0;
      next_ = fetch(arguments, worker.first_load + next_index_);
    }
  }
  // Goes to the first load of the next step. Returns false if the tasks have finished instead.
  __device__ bool find_step() {
    Promises promises{};
    while ((promises = {control().promises}).beyond(steps_) == 0) {
      if (control().finished) return false;
      __nanosleep(40);
    }
    const WorkerRecord& lists = control().lists[promises.model_of(steps_++)];
    next_index_ = lists.first_load;
    end_ = lists.first_load + lists.loads;
    return true;
  }
  __device__ void begin_step(const Arguments& arguments, const WorkerRecord& worker) {
    if (!find_step()) return;
    load_ = fetch(arguments, next_index_);
    fetch_next(arguments, worker);
  }

  // Goes to the next load that has any tiles. A routed one stays in `next_` while it gives a load for each
  // run.
  __device__ void follow_routes(const Arguments& arguments, const WorkerRecord& worker) {
    for (;; fetch_next(arguments, worker)) {
      if (Kernel::kModels > 1 && next_index_ == end_) {
        if (!find_step()) return;
        next_ = fetch(arguments, next_index_);
      }
      load_ = next_;
      if ((load_.depths & LoadRecord::kRouted) == 0) return fetch_next(arguments, worker);
      if (routed_tiles_ == 0 && (load_.depths & LoadRecord::kOpensRoute) != 0 && !wait_for_route(feeder_))
        return;
      const ExpertRun run =
          run_of_share(control().route.experts, static_cast<int>(load_.tiles), routed_tiles_);
      // Tasks that have given up do not wait for the feeders, so that may have been of another route.
      while (control().given_up)
        if (__nanosleep(1000); control().finished) return;
      routed_tiles_ = run.tiles > 0 ? routed_tiles_ + run.tiles : 0;
      load_.offset += (run.expert * load_.tiles + run.first_tile) * (shape().pitch() / kOffsetUnit);
      load_.tiles = run.tiles;
      if (run.tiles > 0) return;
    }
  }

  LoadRecord load_{};
  LoadRecord next_{};
  int next_index_ = 0;
  int end_ = 0;
  unsigned steps_ = 0;
  unsigned tile_ = 0;
  unsigned along_ = 0;
  int feeder_;
  int routed_tiles_ = 0;  // of the share of `next_`, so far
};

// The most copies in flight for a feeder whose tasks have slots to go on with. That nearly fills the memory's
// queues, and leaves the rest to the workers that the others are waiting for.
constexpr int kAheadDepth = 2;

// One thread, until the tasks have finished. Feeders take the slots in turn. Going round its own, `read` is
// the first that the tasks have not handed back, `landing` the first whose copy is in flight, and `head` the
// next to fill.
template <class Kernel>
__device__ __forceinline__ void feed_ring(const Arguments& arguments, const WorkerRecord& worker,
                                          int feeder) {
  using Ring = RingCursor<Kernel>;
  Ring read{feeder};
  Ring landing{feeder};
  Ring head{feeder};
  int taken = 0;
  int in_flight = 0;
  // A bit for each such slot that is less than half full. Those weigh little on memory, so no depth counts
  // them.
  unsigned short_taken = 0;
  unsigned short_in_flight = 0;
  unsigned fed = 0;
  LoadCursor<Kernel> next(arguments, worker, feeder);
  const auto skip = [&](int slots) {
#pragma unroll 1
    for (int i = 0; i < slots; ++i) next.advance(arguments, worker);
  };
  skip(feeder);
  while (!control().finished) {
    const bool is_full = taken == Kernel::kSlots / Ring::kFeeders;
    if (!is_full && (taken - __popc(short_taken) < next.queue_depth() ||
                     in_flight - __popc(short_in_flight) < kAheadDepth)) {
      next.copy(arguments, head);
      if (Kernel::kHasShortCopies && is_short_copy(next.tiles() * next.bytes())) {
        short_taken |= 1U << head.slot;
        short_in_flight |= 1U << head.slot;
      }
      ++in_flight;
      ++taken;
      if constexpr (Kernel::kHasScout) control().fed = 2 * ++fed + (taken == Kernel::kSlots ? 1 : 0);
      head.advance(Ring::kFeeders);
      skip(Ring::kFeeders);
      continue;
    }
    const bool landed = in_flight > 0 && test_wait(control().full[landing.slot], landing.parity);
    Barrier& empty = control().empty[read.slot];
    if (taken > in_flight && (is_full ? try_wait(empty, read.parity) : test_wait(empty, read.parity))) {
      --taken;
      short_taken &= ~(1U << read.slot);
      read.advance(Ring::kFeeders);
    }
    if (landed) {
      --in_flight;
      short_in_flight &= ~(1U << landing.slot);
      landing.advance(Ring::kFeeders);
    }
  }
  // A copy must not land in shared memory that the block has given up. This waits on memory alone.
  for (; in_flight > 0; --in_flight, landing.advance(Ring::kFeeders))
    while (!try_wait(control().full[landing.slot], landing.parity)) {
    }
}

// A little more than an H100's memory takes for a slot of every worker. Any quicker, and hand-offs would
// queue behind the scouts.
constexpr unsigned kScoutPaceNs = 700;

// One thread. A stall that outlasts the ring would leave memory idle, so it then asks L2 for the next few
// slots. It goes on until the feeder has caught up.
template <class Kernel>
__device__ __forceinline__ void scout(const Arguments& arguments, const WorkerRecord& worker) {
  LoadCursor<Kernel> next(arguments, worker);
  unsigned passed = 0;  // counted as Control::fed is
  unsigned seen = 0;
  auto due = static_cast<unsigned>(nanoseconds());
  while (!control().finished) {
    const unsigned fed = control().fed;
    const int lead = static_cast<int>(passed - (fed & ~1U)) / 2;
    const auto now = static_cast<unsigned>(nanoseconds());
    if (lead <= 0 && fed != seen) due = now + kScoutPaceNs;
    seen = fed;
    if (lead >= 0) {
      if (lead >= next.scout_slots() || (lead == 0 && fed % 2 == 0) || static_cast<int>(now - due) < 0) {
        __nanosleep(40);
        continue;
      }
#pragma unroll 1
      for (unsigned i = 0; i < next.tiles(); ++i) prefetch(next.address(arguments, i), next.bytes());
      due = (now - due > kScoutPaceNs ? now : due) + next.tiles() * next.bytes() * kScoutPaceNs / kSlotBytes;
    }
    next.advance(arguments, worker);
    passed += 2;
  }
}

}  // namespace onekernel::device
