// The ring of a kernel without feeders. Each thread copies just the bytes that it will read, as it frees
// their place, so no thread waits for another. Only in a format with sides do they read each other's, and
// meet.
#pragma once

#include "device/next_step.cuh"
#include "device/routes.cuh"

namespace onekernel::device {

// The same columns of each of a group's tiles.
struct SlotRun {
  const char* from;
  unsigned shape;
  unsigned short bytes;
  unsigned short tiles;
};

// Returns false while the next load is not known: until a step is promised, or a route opened.
template <class Kernel>
__device__ __forceinline__ bool take_load(OwnLoads& own) {
  if (own.index == own.end) {
    const Promises promises{control().promises};
    if (Kernel::kModels > 1 && promises.beyond(own.steps) == 0) return false;
    const WorkerRecord& lists = control().lists[Kernel::kModels > 1 ? promises.model_of(own.steps++) : 0];
    if (lists.loads == 0) return false;
    own.index = lists.first_load;
    own.end = lists.first_load + lists.loads;
  }
  unsigned words[4];
  load_constant<16>(words, control().loads + own.index);
  const LoadRecord load{words[0], words[1], words[2], words[3]};
  own.offset = load.offset;
  own.shape = load.shape;
  if (!Kernel::kHasRoutes || (load.depths & LoadRecord::kRouted) == 0) {
    own.tiles = load.tiles;
    ++own.index;
    return true;
  }
  if (own.routed_tiles == 0 && (load.depths & LoadRecord::kOpensRoute) != 0) {
    if (own.has_route == 0) return false;
    own.has_route = 0;
  }
  const ExpertRun run = run_of_share(control().route.experts, static_cast<int>(load.tiles), own.routed_tiles);
  own.offset += (run.expert * load.tiles + run.first_tile) *
                (TileShape<Kernel::kHasFormats>{load.shape}.pitch() / kOffsetUnit);
  own.tiles = run.tiles;
  own.routed_tiles = run.tiles > 0 ? own.routed_tiles + run.tiles : 0;
  own.index += run.tiles > 0 ? 0 : 1;
  return true;
}

// For a whole warp. It has no tiles while the next load is not known.
template <class Kernel>
__device__ __noinline__ SlotRun next_slot_run() {
  const Thread thread;
  OwnLoads own = control().own_loads[thread.warp];
  __syncwarp();
  while (__any_sync(kAllLanes, own.tiles == 0 && take_load<Kernel>(own))) {
  }
  const unsigned tiles = min(own.tiles, static_cast<unsigned>(kGroupTiles));
  const TileShape<Kernel::kHasFormats> shape{own.shape};
  const unsigned part_bytes = kSlotSpans * shape.span_bytes();
  const SlotRun run{
      control().memory + 1ULL * own.offset * kOffsetUnit + own.along + thread.index * sizeof(uint4),
      own.shape, static_cast<unsigned short>(min(shape.bytes() - own.along, part_bytes)),
      static_cast<unsigned short>(tiles)};
  if (own.along += part_bytes; tiles == 0 || own.along >= shape.bytes()) {
    own.along = 0;
    own.tiles -= tiles;
    own.offset += tiles * (shape.pitch() / kOffsetUnit);
  }
  if (thread.lane == 0) control().own_loads[thread.warp] = own;
  __syncwarp();
  return run;
}

// A task thread's place in it.
template <class Kernel>
class OwnRing {
 public:
  [[nodiscard]] __device__ const uint4* acquire() const {
    if (kCanStall && empty_ > 0) {
      wait_for_small_copies<0>();
    } else {
      wait_for_small_copies<Kernel::kSlots - 1>();
    }
    return data(slot_);
  }

  // `words_read` must depend on each of the thread's reads of the slot.
  __device__ __forceinline__ void release(unsigned words_read) {
    // Only tasks that have given up take more than there is.
    if (kCanStall && (empty_ > 0 || !has_next())) {
      empty_ = min(empty_ + 1, Kernel::kSlots);
    } else if (kCanStall || has_next()) {
      copy_to(data(slot_) + zero_after(words_read));
    }
    slot_ = slot_ + 1 == Kernel::kSlots ? 0 : slot_ + 1;
  }

  // For a whole warp, whenever more loads may have become known.
  __device__ __forceinline__ void fill() {
#pragma unroll 1
    for (; empty_ > 0 && has_next(); --empty_)
      copy_to(data(slot_ - empty_ + (slot_ < empty_ ? Kernel::kSlots : 0)));
  }

  // For all threads of a task, none of which still needs the last route.
  __device__ __forceinline__ void follow(const unsigned (&set)[kExpertWords], const Thread& thread) {
    if (thread.lane < kExpertWords) control().route.experts[thread.lane] = set[thread.lane];
    if (thread.lane == 0) control().own_loads[thread.warp].has_route = 1;
    __syncwarp();
    fill();
  }

  static constexpr bool kCanStall = Kernel::kHasRoutes || Kernel::kModels > 1;

 private:
  __device__ static uint4* data(int slot) {
    return reinterpret_cast<uint4*>(shared_memory + kControlBytes + Kernel::kScratchBytes +
                                    slot * Kernel::kSlotBytes);
  }

  __device__ __forceinline__ bool has_next() {
    if (__all_sync(kAllLanes, run_.tiles > 0)) return true;
    run_ = next_slot_run<Kernel>();
    return __all_sync(kAllLanes, run_.tiles > 0);
  }

  __device__ __forceinline__ void copy_to(uint4* slot) {
    const TileShape<Kernel::kHasFormats> shape{run_.shape};
    const unsigned tiles = Kernel::kHasFormats ? min(shape.slot_tiles(), unsigned{run_.tiles}) : 1;
    const unsigned pieces = kSlotSpans * shape.span_bytes() / sizeof(uint4);
#pragma unroll 1
    for (unsigned tile = 0; tile < tiles; ++tile, slot += pieces) {
      // Wherever a tile begins, a thread keeps its own places in the slot. Those of another thread may still
      // have plain weights that it has not read.
      const unsigned own = Kernel::kHasFormats ? (threadIdx.x - tile * pieces) % kTaskThreads : threadIdx.x;
      const char* from = run_.from + static_cast<int>(own - threadIdx.x) * int{sizeof(uint4)};
#pragma unroll
      for (unsigned first = 0; first < kSlotBytes / sizeof(uint4); first += kTaskThreads)
        start_streaming_copy_if((first + own) * sizeof(uint4) < run_.bytes, slot + first + own,
                                from + first * sizeof(uint4));
      run_.from += shape.pitch();
    }
    group_small_copies();
    run_.tiles -= tiles;
  }

  SlotRun run_{};
  int slot_ = 0;
  int empty_ = Kernel::kSlots;  // the slots before this one that have no copy
};

}  // namespace onekernel::device
