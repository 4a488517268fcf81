// An attention task: the pieces that are this member's share, for each of its KV heads.
#pragma once

#include "ops/attention/piece.cuh"

namespace onekernel::device {

// For all threads of a task, before a body with kWindowOfTask. 0 is none. Each writes it, so none has to wait
// again.
__device__ inline void set_window(int positions) {
  sync_task_threads();
  control().window = positions == 0 ? 1 << 30 : positions;
}

template <int kHeads, int kKvHeads, int kSize, unsigned kScaleBits, int kWindow, unsigned kSoftCapBits = 0,
          bool kHasSinks = false>
struct Attention {
  template <bool kTrees>
  struct ShapeWith : AttentionShape<kHeads, kKvHeads, kSize, kScaleBits, kWindow, kSoftCapBits, kHasSinks> {
    static constexpr bool kHasTrees = kTrees;
    static constexpr int kHeldPages =
        kSize <= (kHasFeeders ? 128 : 64) ? 2 : 1;  // that a warp has registers for
    static constexpr int kRoundPositions = kWarps * kHeldPages * kPagePositions;
    static constexpr int kStrands = attention_strands(kHeads, kKvHeads);

    __device__ static int window() { return kWindow == kWindowOfTask ? control().window : kWindow; }
  };
  static constexpr int kSharing = kHeads / kKvHeads;

  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& ring) {
    task.note_inputs_ready();  // in case it gets no piece
    using Shape = ShapeWith<Body::kHasTrees>;
    using Work = AttentionPiece<Shape, Body, Ring>;
#pragma unroll 1
    for (int kv_head = task.begin / (kSharing * kSize); kv_head < task.end / (kSharing * kSize); ++kv_head) {
      Share<Shape, Body::kRows> share(task.member, Body::kMembers, Thread().lane);
      // Each piece knows the first pages of the next, to fetch them ahead.
      Piece<Shape> piece{};
      int page = -1;
      int first_page = -1;
#pragma unroll 1
      for (int count = 0;; ++count) {
        const Thread thread;
        const Piece<Shape> next = share.next(thread.lane);
        const int next_page =
            next.exists() ? Work::look_up_pages(task, thread, next, next.start().round) : -1;
        if (count == 0) first_page = next_page;
        if (count > 0) Work(task, ring, kv_head, piece).run(page, next_page, count == 1);
        if (!next.exists()) break;
        piece = next;
        page = next_page;
      }
      // A batch's matmuls leave memory time to spare, which the next layer's first round can use.
      if (Body::kRows == kBatchWidth && task.next_cache != task.cache)
        Pages<Shape, Body, Ring>(task.next_cache, kv_head, ring).prefetch_page(first_page);
    }
  }
};

}  // namespace onekernel::device
