// Attention in the wide kernel. The workers first write the chunk's keys and values to the cache and stage
// its queries, and then share out the queries.
#pragma once

#include "ops/attention/flash.cuh"
#include "ops/attention/head.cuh"

namespace onekernel::device::wide {

template <int kHeads, int kKvHeads, int kSize, unsigned kScaleBits, int kWindow, unsigned kSoftCapBits = 0,
          bool kHasSinks = false>
struct Attention {
  using Shape = AttentionShape<kHeads, kKvHeads, kSize, kScaleBits, kWindow, kSoftCapBits, kHasSinks>;

  template <class Body>
  __device__ __forceinline__ static void run(const Task<Body>& task, Progress& progress) {
    using T = typename Body::AnchorType;
    const Arguments& arguments = task.arguments;
    const auto cached = [&](int part) {
      return [&, part](int token, int head) {
        const int position = arguments.first_position + token;
        return task.cache + cache_index(__ldg(arguments.pages + position / kPagePositions),
                                        position % kPagePositions, head, part, kKvHeads, kSize);
      };
    };
    write_heads<Body::template Prologue1, kKvHeads, Shape::kPadded>(task, cached(0));
    write_heads<Body::template Prologue2, kKvHeads, Shape::kPadded>(task, cached(1));
    if (task.output == nullptr) return;
    constexpr int kColumns = Flash<Shape, Body>::kQueryColumns;
    write_heads<Body::template Prologue0, kHeads, kColumns>(task, [&](int token, int head) {
      return reinterpret_cast<T*>(arguments.staged) + (1LL * token * kHeads + head) * kColumns;
    });
    progress.meet(arguments, task.thread);

    // The longest first, to and fro over the workers, which evens out their loads.
    const int items = ceil_div(arguments.width * Shape::kSharing, kFlashQueries) * kKvHeads;
    const auto workers = static_cast<int>(gridDim.x);
#pragma unroll 1
    for (int first = 0, own = static_cast<int>(blockIdx.x); first + own < items;
         first += workers, own = workers - 1 - own) {
      const int item = items - 1 - first - own;
      Flash<Shape, Body>(task, item % kKvHeads, item / kKvHeads * kFlashQueries).run();
    }
  }

 private:
  // `place` says where a token's head goes. A warp has the reads of several in flight.
  template <template <int> class Generated, int kCount, int kColumns, class Body, class Place>
  __device__ __forceinline__ static void write_heads(const Task<Body>& task, Place place) {
    using Row = HeadRow<Generated, typename Body::AnchorType, kSize>;
    constexpr int kAtOnce = 4;
    const int items = task.arguments.width * kCount;
#pragma unroll 1
    for (int first = task.warp() * kAtOnce; first < items; first += task.warps() * kAtOnce) {
      Row rows[kAtOnce];
      uint2* places[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int item = min(first + i, items - 1);
        rows[i].fetch(task.operands, item / kCount, item % kCount, task.thread.lane);
        places[i] = reinterpret_cast<uint2*>(place(item / kCount, item % kCount));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        rows[i].template finish<kColumns>(task.thread.lane,
                                          [&](int index, uint2 words) { places[i][index] = words; });
    }
  }
};

}  // namespace onekernel::device::wide
