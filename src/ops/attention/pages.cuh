// How a warp's pages of a round get into its registers. The first lanes name them, or have -1 for one that is
// not cached. They come whole: past the cached positions they hold anything.
//
// The step kernel has no shared memory to spare, so it asks L2 for them a round ahead, and then loads them.
// The batch kernel copies them ahead into shared memory, which takes one trip and not two, if the
// heads are small enough for that.
#pragma once

#include "ops/attention/softmax.cuh"

namespace onekernel::device {

template <class Shape, class Body, class Ring>
class Pages {
  using T = typename Body::AnchorType;

  static constexpr int kBlocks = Shape::kPadded / kBlockColumns;
  static constexpr int kHeld = Shape::kHeldPages;
  static constexpr int kBytes = 2 * kPagePositions * Shape::kPadded * 2;
  static constexpr int kRoom = kBatchScratchBytes - attention_scratch_bytes(Shape::kHeadSize);
  // For each warp, at the end of the scratch.
  static constexpr int kPlaces = Body::kRows == kBatchWidth ? lesser(kRoom / kWarps / kBytes, kHeld) : 0;

 public:
  // A large head's keys, values and output would not fit in registers together. So its values come from L2
  // only once its keys have been used.
  static constexpr bool kHasLateValues = Shape::kHeadSize > 128;
  static_assert(!kHasLateValues || (kPlaces == 0 && kHeld == 1));

  __device__ Pages(const T* cache, int kv_head, Ring& ring)
      : first_(cache + cache_index(0, 0, kv_head, 0, Shape::kKvHeads, Shape::kHeadSize)), ring_(ring) {}

  // Before a task's first fetch.
  __device__ void begin(const Thread& thread, int page) const {
    if constexpr (kPlaces > 0) {
      fence_proxies();
      if (thread.lane < kPlaces) copy(thread, page, thread.lane, 0);
    } else {
      prefetch_page(page);
    }
  }

  // `ahead` names those of the next fetch.
  __device__ __forceinline__ void fetch(const Thread& thread, int page, int ahead) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int own = __shfl_sync(kAllLanes, page, i);
      if constexpr (kPlaces > 0) {
        unsigned words_read = 0;
        if (own >= 0) {
          ring_.wait_for_input(thread.warp, i % kPlaces);
          words_read = read(held[i], place_of(thread, i % kPlaces), thread.lane,
                            [](const T* from) { return *reinterpret_cast<const uint4*>(from); });
        }
        __syncwarp();
        if (thread.lane == (i + kPlaces) % kHeld)
          copy(thread, i + kPlaces < kHeld ? page : ahead, i % kPlaces, words_read);
      } else if constexpr (kHasLateValues) {
        held[i].keys = read_part(own, 0, thread.lane);
      } else if (own >= 0) {
        read(held[i], address_of(own), thread.lane, [](const T* from) { return load_relaxed_vector(from); });
      }
    }
  }

  // Only with kHasLateValues. The compiler must be told that the keys are no longer needed.
  __device__ __forceinline__ void fetch_values(const Thread& thread, int page) {
    held[0] = {{}, read_part(__shfl_sync(kAllLanes, page, 0), 1, thread.lane)};
  }

  // Before they are fetched.
  __device__ void expect(int ahead) const {
    if constexpr (kPlaces <= 0) prefetch_page(ahead);
  }

  // An SM can have only a few of its own loads in flight, but any number of these.
  __device__ void prefetch_page(int page, long long elements_on = 0) const {
    if (page >= 0) prefetch(address_of(page) + elements_on, kBytes);
  }

  Page<kBlocks> held[kHeld] = {};

 private:
  [[nodiscard]] __device__ const T* address_of(int page) const {
    return first_ + cache_index(page, 0, 0, 0, Shape::kKvHeads, Shape::kHeadSize);
  }
  __device__ static T* place_of(const Thread& thread, int place) {
    return reinterpret_cast<T*>(&scratch<char>() + kBatchScratchBytes -
                                (thread.warp * kPlaces + place + 1) * kBytes);
  }

  // Once the reads that `words_read` was computed from have returned.
  __device__ void copy(const Thread& thread, int page, int place, unsigned words_read) const {
    if (page >= 0)
      start_bulk_copy(place_of(thread, place) + zero_after(words_read), address_of(page), kBytes,
                      Ring::input_landed(thread.warp, place), streaming_policy());
  }

  // Any page will do for one that is not cached. A branch would keep the last one's rows alive.
  [[nodiscard]] __device__ __forceinline__ PageRows<kBlocks> read_part(int page, int part, int lane) const {
    PageRows<kBlocks> rows;
    const T* own =
        address_of(max(page, 0)) + cache_index(0, lane / 4, 0, part, 1, Shape::kHeadSize) + lane % 4 * 8;
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i)
      rows.rows[i / kBlocks][i % kBlocks] =
          load_relaxed_vector(own + i / kBlocks * 8 * Shape::kPadded + i % kBlocks * kBlockColumns);
    return rows;
  }

  template <class Load>
  __device__ __forceinline__ static unsigned read(Page<kBlocks>& to, const T* page, int lane, Load load) {
    unsigned words_read = 0;
    const T* own = page + lane / 4 * Shape::kPadded + lane % 4 * 8;
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const auto part = [&](int which) {
        const uint4 words = load(own + cache_index(0, i / kBlocks * 8, 0, which, 1, Shape::kHeadSize) +
                                 i % kBlocks * kBlockColumns);
        words_read |= words.x;
        return words;
      };
      to.keys.rows[i / kBlocks][i % kBlocks] = part(0);
      to.values.rows[i / kBlocks][i % kBlocks] = part(1);
    }
    return words_read;
  }

  const T* first_;
  Ring& ring_;
};

}  // namespace onekernel::device
