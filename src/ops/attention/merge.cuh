// The second half of a piece of attention: the warps' results are merged in order, and then the strands'.
#pragma once

#include "device/task.cuh"
#include "ops/attention/partial.cuh"
#include "ops/attention/share.cuh"
#include "ops/attention/softmax.cuh"

namespace onekernel::device {

template <class Shape, class Body>
class PieceMerger {
 protected:
  using T = typename Body::AnchorType;

  static constexpr int kSize = Shape::kHeadSize;
  static constexpr int kPadded = Shape::kPadded;
  static constexpr int kBlocks = kPadded / kBlockColumns;
  static constexpr int kHalf = kAttentionQueries / 2;  // that are merged at a time

  using Softmax = RunningSoftmax<T, kBlocks>;
  using Row = uint4[kPadded / 8];

  struct Scratch {
    Row fresh[2][kMaxWidth];  // this step's keys and values
    Row queries[kAttentionQueries];
    float outputs[kWarps][kHalf][kPadded];
    float tops[kHalf][kWarps];
    float totals[kHalf][kWarps];
    // Of the strands so far. Each warp has the tops and totals for its own columns.
    float2 merged[kAttentionQueries][kPadded / 2];
    float2 merged_scales[kAttentionQueries][kWarps];
  };
  static_assert(sizeof(Scratch) == attention_scratch_bytes(kSize));

  __device__ PieceMerger(const Task<Body>& task, int kv_head, const Piece<Shape>& piece)
      : task_(task), piece_(piece), kv_head_(kv_head) {}

  [[nodiscard]] __device__ int head_of(int query) const {
    return kv_head_ * Shape::kSharing + (piece_.first + query) % Shape::kSharing;
  }

  [[nodiscard]] __device__ Exchange<Shape> exchange_of(int query) const {
    return {task_.exchange, piece_.row + piece_.token(query), head_of(query), piece_.strands(), piece_.end};
  }

  // A thread takes two columns of a query at a time, the same ones in each call. Not all `exist`.
  template <class Use>
  __device__ __forceinline__ void for_columns(int first, Use use) const {
    const int items = min(piece_.count - first, kHalf) * kSize / 2;
#pragma unroll 1
    for (int from = thread_.warp * kLanes; from < items; from += kTaskThreads) {
      const int item = min(from + thread_.lane, items - 1);
      use(first + item / (kSize / 2), item % (kSize / 2) * 2, from + thread_.lane < items);
    }
  }

  [[nodiscard]] __device__ Partial merged(int query, int column) const {
    const float2 outputs = scratch<Scratch>().merged[query][column / 2];
    const float2 scales = scratch<Scratch>().merged_scales[query][thread_.warp];
    return {{outputs.x, outputs.y}, scales.x, scales.y};
  }

  // Merges the warps' results for half of the queries, and hands them on or adds them to the strands so far.
  __device__ __forceinline__ void merge(const Softmax& softmax, int strand, int first) const {
    Scratch& shared = scratch<Scratch>();
    const bool odd = first != 0;
    const float total = across_lanes(Reduction::sum, odd ? softmax.total[1] : softmax.total[0], 4);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block)
      reinterpret_cast<float4*>(
          shared.outputs[thread_.warp][thread_.lane % 4])[block * 8 + thread_.lane / 4] =
          softmax.output_of(block, odd);
    if (thread_.lane < kHalf) {
      shared.tops[thread_.lane][thread_.warp] = odd ? softmax.top[1] : softmax.top[0];
      shared.totals[thread_.lane][thread_.warp] = total;
    }
    sync_task_threads();
    for_columns(first, [&](int query, int column, bool exists) {
      const Partial own = sum_of_warps(query % kHalf, column);
      if (piece_.strands() == 1) return store(query, column, own, exists);
      if (!piece_.merges()) {
        if (exists) exchange_of(query).send(strand, column, own);
        return;
      }
      Partial sum = strand == 0 ? own : merged(query, column);
      if (strand > 0) sum.add(own);
      __syncwarp();
      shared.merged[query][column / 2] = {sum.outputs[0], sum.outputs[1]};
      shared.merged_scales[query][thread_.warp] = {sum.top, sum.total};
    });
    sync_task_threads();
  }

  __device__ static Partial sum_of_warps(int slot, int column) {
    const Scratch& shared = scratch<Scratch>();
    Partial sum;
#pragma unroll
    for (const float each : shared.tops[slot]) sum.top = fmaxf(sum.top, each);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float factor = fast_exp2(shared.tops[slot][warp] - sum.top);
      sum.total = fmaf(factor, shared.totals[slot][warp], sum.total);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        sum.outputs[i] =
            fmaf(factor, shared.outputs[warp][slot][Softmax::place_of(column + i)], sum.outputs[i]);
    }
    return sum;
  }

  __device__ __forceinline__ void store(int query, int column, const Partial& sum, bool exists) const {
    const int row = piece_.row + piece_.token(query);
    const int output_column = head_of(query) * kSize + column;
    Site<Body::template Epilogue, 2> site[1];
    site[0].fetch(task_.operands, row, output_column);
    const float total = Shape::template denominator<Body>(task_.operands, head_of(query), sum.top, sum.total);
    const float results[2] = {__fdividef(sum.outputs[0], total), __fdividef(sum.outputs[1], total)};
    settle(task_.operands, site, [&](int /*site*/) { return exists; });
    if (exists)
      task_.store(row, output_column, site[0].evaluate(kValue, 0, nullptr, results),
                  site[0].evaluate(kValue, 1, nullptr, results + 1));
  }

  // Adds the strands of other members.
  __device__ __forceinline__ void finish() const {
#pragma unroll 1
    for (int first = 0; first < piece_.count; first += kHalf)
      for_columns(first, [&](int query, int column, bool exists) {
        Partial sum = merged(query, column);
        exchange_of(query).gather(column, sum, exists);
        store(query, column, sum, exists);
      });
    sync_task_threads();
    static_assert(kAttentionQueries * Shape::kStrands <= kTaskThreads);
    if (const int index = thread_.index; index % kAttentionQueries < piece_.count)
      exchange_of(index % kAttentionQueries).clear_totals(index / kAttentionQueries);
  }

  const Task<Body>& task_;
  const Piece<Shape> piece_;
  const int kv_head_;
  Thread thread_;  // asked anew in each round, so that no address is computed ahead and kept
};

}  // namespace onekernel::device
