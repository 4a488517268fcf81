// An attention task. The members of its team list the step's pieces alike, and take them in turn. A piece
// waits only for earlier ones, so no wait can cycle.
#pragma once

#include "ops/attention/piece.cuh"

namespace onekernel::device {

template <int kHeads, int kKvHeads, int kSize, unsigned kScaleBits, int kWindow, unsigned kSoftCapBits = 0>
struct Attention {
  struct Shape : AttentionShape<kHeads, kKvHeads, kSize, kScaleBits, kWindow, kSoftCapBits> {
    static constexpr int kHeldPages = kSize <= 128 ? 2 : 1;  // that a warp has registers for
    static constexpr int kRoundPositions = kWarps * kHeldPages * kPagePositions;
    static constexpr int kStrands = attention_strands(kHeads, kKvHeads);
  };
  static constexpr int kSharing = kHeads / kKvHeads;

  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    task.note_inputs_ready();  // in case it gets no piece
#pragma unroll 1
    for (int index = task.member;; index += Body::kMembers) {
      Queries<Shape> queries{task.begin / (kSharing * kSize), 0, 0, 0};
      const int piece = find_piece(index, queries, task.end / (kSharing * kSize), task.thread.lane);
      if (piece < 0) return;
      AttentionPiece<Shape, Body>(task, queries, piece, index < Body::kMembers).run();
    }
  }

 private:
  // Moves on to the queries that have the team's piece `index`, and returns its number among theirs, or -1
  // past the last. It starts afresh for each piece, which leaves no registers to remember a place in.
  __device__ static int find_piece(int index, Queries<Shape>& queries, int end_head, int lane) {
    const Step& step = control().step;
    const unsigned last_rows =
        __ballot_sync(kAllLanes, lane + 1 == step.width ||
                                     (lane + 1 < step.width && step.seat[lane] != step.seat[lane + 1]));
#pragma unroll 1
    while (queries.kv_head < end_head) {
      const int tokens = __ffs(static_cast<int>(last_rows >> queries.row));
      queries.count = min(tokens * kSharing - queries.first, kAttentionQueries);
      const int pieces = __shfl_sync(kAllLanes, queries.strands(), 0);
      if (index < pieces) return index;
      index -= pieces;
      queries.first += queries.count;
      if (queries.first == tokens * kSharing) queries = {queries.kv_head, queries.row + tokens, 0, 0};
      if (last_rows >> queries.row == 0) queries = {queries.kv_head + 1, 0, 0, 0};
    }
    return -1;
  }
};

}  // namespace onekernel::device
