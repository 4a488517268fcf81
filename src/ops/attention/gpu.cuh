// An attention task. The members of its team list the step's pieces alike, and take them in turn. A piece
// waits only for earlier ones, so no wait can cycle.
#pragma once

#include "ops/attention/piece.cuh"

namespace onekernel::device {

template <int kQueryHeads, int kKeyHeads, int kSize, unsigned kScaleBits, int kWindowPositions,
          unsigned kSoftCapBits = 0>
struct Attention {
  static constexpr int kHeads = kQueryHeads;
  static constexpr int kKvHeads = kKeyHeads;
  static constexpr int kSharing = kQueryHeads / kKeyHeads;
  static constexpr int kHeadSize = kSize;
  static constexpr int kPadded = static_cast<int>(padded_depth(kSize));
  static constexpr int kWindow = kWindowPositions;
  static constexpr int kHeldPages = kPadded <= 128 ? 2 : 1;  // that a warp has registers for
  static constexpr int kRoundPositions = kWarps * kHeldPages * kPagePositions;
  static constexpr int kStrands = attention_strands(kQueryHeads, kKeyHeads);

  // A product of a query and a key, scaled and capped, for powers of 2 instead of e.
  __device__ static float exponent(float product) {
    const float scale = __uint_as_float(kScaleBits);
    if constexpr (kSoftCapBits == 0) {
      return product * (scale * 1.44269504F);
    } else {
      const float cap = __uint_as_float(kSoftCapBits);
      return tanhf(product * (scale / cap)) * (cap * 1.44269504F);
    }
  }

  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    task.note_inputs_ready();  // in case it gets no piece
    const Step& step = control().step;
    const int lane = task.thread.lane;
    const unsigned last_rows =
        __ballot_sync(kAllLanes, lane + 1 == step.width ||
                                     (lane + 1 < step.width && step.seat[lane] != step.seat[lane + 1]));
    int piece = task.member;  // the next of its own, counted from those of the queries at hand
#pragma unroll 1
    for (int kv_head = task.begin / (kSharing * kSize); kv_head < task.end / (kSharing * kSize); ++kv_head) {
      Queries<Attention> queries{kv_head, 0, 0, 0};
#pragma unroll 1
      while (last_rows >> queries.row != 0) {
        const int tokens = __ffs(static_cast<int>(last_rows >> queries.row));
        queries.count = min(tokens * kSharing - queries.first, kAttentionQueries);
        const int pieces = __shfl_sync(kAllLanes, queries.strands(), 0);
#pragma unroll 1
        for (; piece < pieces; piece += Body::kMembers)
          AttentionPiece<Attention, Body>(task, queries, piece).run();
        piece -= pieces;
        queries.first += queries.count;
        if (queries.first == tokens * kSharing) queries = {kv_head, queries.row + tokens, 0, 0};
      }
    }
  }
};

}  // namespace onekernel::device
