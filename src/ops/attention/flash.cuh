// A worker takes 128 queries of a KV head through the cache, 64 positions at a time. Those spans start at
// multiples of 64, and masked ones change no bit, so a query's result does not depend on where its chunk
// began.
#pragma once

#include "device/wide/task.cuh"
#include "ops/attention/shape.cuh"

namespace onekernel::device::wide {

constexpr int kFlashQueries = kWarps * 16;

template <class Shape, class Body>
class Flash {
  using T = typename Body::AnchorType;

  static constexpr int kSize = Shape::kHeadSize;
  static constexpr int kSpan = 64;
  // A slab has a line of each position's key or value.
  static constexpr int kSlabs = ceil_div(kSize, kLineColumns);
  static constexpr int kSlabBytes = kSpan * kLineBytes;
  // The queries follow the buffers, as each thread's mma operands.
  using Queries = uint4[4 * kSlabs][kTaskThreads];
  static constexpr int kBuffers = kSlabs <= 3 ? 3 : 2;
  static constexpr int kQueriesAt = kBuffers * 2 * kSlabs * kSlabBytes;
  static_assert(kQueriesAt + sizeof(Queries) <= kWideSlots * kWideSlotBytes);

 public:
  static constexpr int kQueryColumns = kSlabs * kLineColumns;

  // Queries are counted by token and then by head.
  __device__ Flash(const Task<Body>& task, int kv_head, int first_query)
      : task_(task), arguments_(task.arguments), kv_head_(kv_head), first_query_(first_query) {}

  __device__ __forceinline__ void run() {
    const int earliest = position_of(first_query_);
    const int first = Shape::kWindow == 0 ? 0 : max(earliest - Shape::kWindow + 1, 0) / kSpan;
    const int latest = position_of(first_query_ + kFlashQueries - 1);
    const int last = latest / kSpan;
#pragma unroll
    for (int ahead = 0; ahead < kBuffers - 1; ++ahead) request(first + ahead, latest);
    load_queries();
#pragma unroll 1
    for (int span = first; span <= last; ++span) {
      wait_for_small_copies<kBuffers - 2>();
      fence_for_copies();
      sync_task_threads();
      request(span + kBuffers - 1, latest);
      attend(span, !Shape::sees(earliest - (span + 1) * kSpan + 1) || !Shape::sees(latest - span * kSpan));
    }
    wait_for_small_copies<0>();
    sync_task_threads();
#pragma unroll
    for (int half = 0; half < 2; ++half) finish(half);
  }

 private:
  // Lane 4g + q has the warp's queries g and g + 8. Those past the end repeat the last.
  [[nodiscard]] __device__ int own_query(int half) const {
    return first_query_ + task_.thread.warp * 16 + half * 8 + task_.thread.lane / 4;
  }
  [[nodiscard]] __device__ int token_of(int query) const {
    return min(query / Shape::kSharing, arguments_.width - 1);
  }
  [[nodiscard]] __device__ int head_of(int query) const {
    return kv_head_ * Shape::kSharing + query % Shape::kSharing;
  }
  [[nodiscard]] __device__ int position_of(int query) const {
    return arguments_.first_position + token_of(query);
  }

  __device__ static char* slab_at(int span, int part, int slab) {
    return slot_at(0) + ((span % kBuffers * 2 + part) * kSlabs + slab) * kSlabBytes;
  }

  // One group of copies. Positions past `latest` get zeros: a weight of zero would not hide a stale NaN.
  __device__ __forceinline__ void request(int span, int latest) const {
    const int piece = task_.thread.lane % 8;
#pragma unroll
    for (int first = 0; first < kSpan; first += kTaskThreads / 8) {
      if (span * kSpan > latest) break;
      const int line = first + task_.thread.index / 8;
      const int position = min(span * kSpan + line, latest);
      const T* key =
          task_.cache + cache_index(__ldg(arguments_.pages + position / kPagePositions),
                                    position % kPagePositions, kv_head_, 0, Shape::kKvHeads, kSize);
#pragma unroll
      for (int i = 0; i < 2 * kSlabs; ++i) {
        const int column = i % kSlabs * kLineColumns + piece * 8;
        start_small_copy(slab_at(span, i / kSlabs, i % kSlabs) + line * kLineBytes + (piece ^ line % 8) * 16,
                         key + cache_index(0, 0, 0, i / kSlabs, 1, kSize) + min(column, Shape::kPadded - 8),
                         span * kSpan + line <= latest && column < Shape::kPadded);
      }
    }
    group_small_copies();
  }

  [[nodiscard]] __device__ uint4& query_operand(int index) const {
    return (*reinterpret_cast<Queries*>(slot_at(0) + kQueriesAt))[index][task_.thread.index];
  }

  __device__ void load_queries() const {
    const auto row = [&](int half) {
      const long long index = 1LL * token_of(own_query(half)) * Shape::kHeads + head_of(own_query(half));
      return reinterpret_cast<const unsigned*>(arguments_.staged) + index * (kQueryColumns / 2) +
             task_.thread.lane % 4;
    };
    uint4 queries[4 * kSlabs];
#pragma unroll
    for (int i = 0; i < 4 * kSlabs; ++i)
      queries[i] = {load_relaxed(row(0) + 8 * i), load_relaxed(row(1) + 8 * i),
                    load_relaxed(row(0) + 8 * i + 4), load_relaxed(row(1) + 8 * i + 4)};
#pragma unroll
    for (int i = 0; i < 4 * kSlabs; ++i) query_operand(i) = queries[i];
  }

  __device__ __forceinline__ void attend(int span, bool has_edge) {
    float scores[kSpan / 2] = {};
    // A large head's queries would not fit in registers at once, beside its output.
    constexpr int kPartSlabs = kSlabs <= 2 ? kSlabs : kSlabs % 2 == 0 ? 2 : 1;
#pragma unroll
    for (int first = 0; first < kSlabs; first += kPartSlabs) {
      // Read anew for each span: NVRTC 13.0 can overwrite a wgmma's operand that stays in registers round a
      // loop.
      uint4 queries[4 * kPartSlabs];
#pragma unroll
      for (int i = 0; i < 4 * kPartSlabs; ++i) queries[i] = query_operand(4 * first + i);
      begin_wgmmas(scores, queries);
#pragma unroll
      for (int i = 0; i < 4 * kPartSlabs; ++i)
        wgmma<kIsBfloat16<T>, kSpan>(scores, queries[i],
                                     describe_lines(slab_at(span, 0, first + i / 4) + 32 * (i % 4)));
      end_wgmmas(scores);
    }

#pragma unroll
    for (float& score : scores) score = Shape::exponent(score);
    if (has_edge) {
#pragma unroll
      for (int i = 0; i < kSpan / 2; ++i) {
        const int position = span * kSpan + i / 4 * 8 + task_.thread.lane % 4 * 2 + i % 2;
        if (!Shape::sees(position_of(own_query(i % 4 / 2)) - position)) scores[i] = minus_infinity();
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) exponentiate(scores, half);

    uint4 weights[kSpan / 16];
#pragma unroll
    for (int i = 0; i < kSpan / 16; ++i) {
      const auto word = [&](int pair) {
        return T::word(scores[8 * i + 2 * pair], scores[8 * i + 2 * pair + 1]);
      };
      weights[i] = {word(0), word(1), word(2), word(3)};
    }
    begin_wgmmas(outputs_, weights);
#pragma unroll
    for (int i = 0; i < kSpan / 16 * kSlabs; ++i)
      wgmma<kIsBfloat16<T>, kLineColumns, true>(
          outputs_ + i % kSlabs * 32, weights[i / kSlabs],
          describe_lines(slab_at(span, 1, i % kSlabs) + i / kSlabs * 16 * kLineBytes));
    end_wgmmas(outputs_);
  }

  // Turns one query's scores into weights, and rescales what it has so far.
  __device__ __forceinline__ void exponentiate(float (&scores)[kSpan / 2], int half) {
    const auto at = [&](int i) { return i / 2 * 4 + half * 2 + i % 2; };
    float top = tops_[half];
#pragma unroll
    for (int i = 0; i < kSpan / 4; ++i) top = fmaxf(top, scores[at(i)]);
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
    const float factor = fast_exp2(tops_[half] - top);
    tops_[half] = top;
    totals_[half] *= factor;
#pragma unroll
    for (int i = 0; i < kSpan / 4; ++i) totals_[half] += scores[at(i)] = fast_exp2(scores[at(i)] - top);
#pragma unroll
    for (int i = 0; i < 16 * kSlabs; ++i) outputs_[at(i)] *= factor;
  }

  __device__ __forceinline__ void finish(int half) const {
    float total = totals_[half];
    total += __shfl_xor_sync(kAllLanes, total, 1);
    total += __shfl_xor_sync(kAllLanes, total, 2);
    const int query = own_query(half);
    const float scale =
        __fdividef(1, Shape::template denominator<Body>(task_.operands, head_of(query), tops_[half], total));
    if (query >= arguments_.width * Shape::kSharing) return;
#pragma unroll
    for (int i = 0; i < ceil_div(kSize, 8); ++i) {
      const int in_head = 8 * i + task_.thread.lane % 4 * 2;
      if (in_head >= kSize) break;
      const int column = head_of(query) * kSize + in_head;
      const float results[2] = {outputs_[4 * i + 2 * half] * scale, outputs_[4 * i + 2 * half + 1] * scale};
      Site<Body::template Epilogue, 2> site;
      site.fetch(task_.operands, token_of(query), column);
      task_.template store<2>(token_of(query), column,
                              [&](int of) { return site.evaluate(kValue, of, nullptr, results + of); });
    }
  }

  const Task<Body>& task_;
  const Arguments& arguments_;
  const int kv_head_;
  const int first_query_;
  float outputs_[32 * kSlabs] = {};
  float tops_[2] = {kNoScore, kNoScore};
  float totals_[2] = {};  // of this lane's positions only
};

}  // namespace onekernel::device::wide
