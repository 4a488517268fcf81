// One piece of attention: a few queries of one sequence and KV head, over one strand of its positions.
//
// Positions come in rounds, in which each warp takes a few pages, and strand s has the rounds s, s + kStrands
// and so on. The warps' results are merged in order, and then the strands'. This step's keys and values come
// from shared memory, but take their places among the cached ones. So a position is summed in the same way
// whichever step it came in, and whoever else is in the step.
#pragma once

#include "device/task.cuh"
#include "ops/attention/head.cuh"
#include "ops/attention/partial.cuh"
#include "ops/attention/softmax.cuh"

namespace onekernel::device {

// Up to kAttentionQueries of a sequence's queries for one KV head, which are counted by token and then by
// head.
template <class Shape>
struct Queries {
  int kv_head;
  int row;  // of the sequence's first token in the step
  int first;
  int count;

  [[nodiscard]] __device__ int token(int query) const { return (first + query) / Shape::kSharing; }
  [[nodiscard]] __device__ int head(int query) const {
    return kv_head * Shape::kSharing + (first + query) % Shape::kSharing;
  }
  [[nodiscard]] __device__ int first_position() const { return control().step.position[row]; }
  [[nodiscard]] __device__ int first_round() const {
    if constexpr (Shape::kWindow == 0) return 0;
    return max(first_position() + token(0) - Shape::kWindow + 1, 0) / Shape::kRoundPositions;
  }
  [[nodiscard]] __device__ int last_round() const {
    return (first_position() + token(count - 1)) / Shape::kRoundPositions;
  }
  [[nodiscard]] __device__ int strands() const {
    return min(last_round() - first_round() + 1, Shape::kStrands);
  }
};

template <class Shape, class Body>
class AttentionPiece {
  using T = typename Body::AnchorType;

  static constexpr int kSize = Shape::kHeadSize;
  static constexpr int kPadded = Shape::kPadded;
  static constexpr int kBlocks = kPadded / kBlockColumns;
  static constexpr int kHeldPages = Shape::kHeldPages;
  static constexpr int kHalf = kAttentionQueries / 2;  // that are merged at a time

  using Softmax = RunningSoftmax<T, kBlocks>;
  using Row = uint4[kPadded / 8];

  enum Part : unsigned char { kKey, kValuePart, kQuery };

  struct Scratch {
    Row fresh[2][kMaxWidth];  // this step's keys and values
    Row queries[kAttentionQueries];
    float outputs[kWarps][kHalf][kPadded];
    float tops[kHalf][kWarps];
    float totals[kHalf][kWarps];
  };
  static_assert(sizeof(Scratch) == attention_scratch_bytes(kSize));

 public:
  // The pieces of the same queries are numbered so that the last has their last round. It merges the others.
  __device__ AttentionPiece(const Task<Body>& task, const Queries<Shape>& queries, int piece, bool is_first)
      : task_(task),
        queries_(queries),
        warp_(task.thread.warp),
        lane_(task.thread.lane),
        first_(queries.first_position()),
        tokens_(queries.token(queries.count - 1) + 1),
        strands_(queries.strands()),
        is_first_(is_first),
        merges_(piece == strands_ - 1),
        last_round_(queries.last_round() - (strands_ - 1 - piece)),
        page_table_(task.arguments.pages + task.arguments.mail.pages_at(control().step.seat[queries.row])) {}

  __device__ __forceinline__ void run() {
    int round = last_round_ - (last_round_ - queries_.first_round()) / Shape::kStrands * Shape::kStrands;
    // Before the wait for the inputs.
    const int fresh_page = page_at(first_ + min(lane_, tokens_ - 1));
    int page = look_up_page(round);
    fetch_pages(round, page);
    run_prologues(fresh_page);
    sync_task_threads();
    task_.note_inputs_ready();

    Softmax softmax;
#pragma unroll 1
    for (;; round += Shape::kStrands) {
      const bool more = round < last_round_;
      if (more) page = look_up_page(round + Shape::kStrands);
      attend(softmax, round);
      if (!more) break;
      fetch_pages(round + Shape::kStrands, page);
    }
    // The next layer reads the same pages of its own cache. In a small model they stay in L2 until then.
    if (is_first_ && last_round_ < Shape::kStrands) prefetch_page(task_.next_cache, page);
#pragma unroll 1
    for (int first = 0; first < queries_.count; first += kHalf) merge(softmax, first);
  }

 private:
  [[nodiscard]] __device__ int page_start(int round, int held) const {
    return ((round * kHeldPages + held) * kWarps + warp_) * kPagePositions;
  }

  [[nodiscard]] __device__ int page_at(int position) const {
    return static_cast<int>(load_relaxed(page_table_ + position / kPagePositions));
  }

  [[nodiscard]] __device__ T* cached(int page, int slot, int part) const {
    return task_.cache + cache_index(page, slot, queries_.kv_head, part, Shape::kKvHeads, kSize);
  }

  // The first lanes get the warp's pages of this round. One that is not cached is -1.
  [[nodiscard]] __device__ int look_up_page(int round) const {
    const int start = page_start(round, lane_);
    return lane_ < kHeldPages && start < first_ ? page_at(start) : -1;
  }

  __device__ void prefetch_page(const T* cache, int page) const {
    if (page >= 0)
      prefetch(cache + cache_index(page, 0, queries_.kv_head, 0, Shape::kKvHeads, kSize),
               2 * kPagePositions * kPadded * 2);
  }

  // Whole pages. Past the cached positions they hold anything, and attend() replaces that.
  __device__ __forceinline__ void fetch_pages(int round, int lanes_page) {
    // An SM can have only a few of its own loads in flight, but any number of these.
    prefetch_page(task_.cache, lanes_page);
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held) {
      if (page_start(round, held) >= first_) break;
      const T* page = cached(__shfl_sync(kAllLanes, lanes_page, held), lane_ / 4, kKey) + lane_ % 4 * 8;
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const auto part = [&](Part which) {
          return load_relaxed_vector(page + cache_index(0, i / kBlocks * 8, 0, which, 1, kSize) +
                                     i % kBlocks * kBlockColumns);
        };
        pages_[held].keys.rows[i / kBlocks][i % kBlocks] = part(kKey);
        pages_[held].values.rows[i / kBlocks][i % kBlocks] = part(kValuePart);
      }
    }
  }

  // Lane t has the page of token t.
  __device__ __forceinline__ void run_prologues(int fresh_page) const {
    Scratch& shared = scratch<Scratch>();
    const int fresh = last_round_ >= first_ / Shape::kRoundPositions ? 2 * tokens_ : 0;
#pragma unroll 1
    for (int item = warp_; item < queries_.count + fresh; item += kWarps) {
      if (item < queries_.count) {
        run_prologue<Body::template Prologue0>(queries_.token(item), queries_.head(item),
                                               shared.queries[item], nullptr);
        continue;
      }
      const int token = (item - queries_.count) / 2;
      const int part = (item - queries_.count) % 2;
      // One piece of those that have a token's first query writes it to the cache.
      const int page = __shfl_sync(kAllLanes, fresh_page, token);
      const bool writes = merges_ && token * Shape::kSharing >= queries_.first;
      T* const row = writes ? cached(page, (first_ + token) % kPagePositions, part) : nullptr;
      if (part == kKey) {
        run_prologue<Body::template Prologue1>(token, queries_.kv_head, shared.fresh[kKey][token], row);
      } else {
        run_prologue<Body::template Prologue2>(token, queries_.kv_head, shared.fresh[kValuePart][token], row);
      }
    }
  }

  template <template <int> class Generated>
  __device__ void run_prologue(int token, int head, Row& to, T* cache_row) const {
    HeadRow<Generated, T, kSize> row;
    row.fetch(task_.operands, queries_.row + token, head, lane_);
    row.template finish<kPadded>(task_.operands, lane_, [&](int index, uint2 words) {
      reinterpret_cast<uint2*>(to)[index] = words;
      if (cache_row != nullptr) reinterpret_cast<uint2*>(cache_row)[index] = words;
    });
  }

  __device__ void read_row(uint4 (&to)[kBlocks], const Row& from) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) to[block] = from[block * 4 + lane_ % 4];
  }

  // The first half of the queries has the mma's even columns.
  [[nodiscard]] __device__ int query_in(int column) const {
    return min(column / 2 + column % 2 * kHalf, queries_.count - 1);
  }

  __device__ __forceinline__ void score_page(float (&scores)[4], Page<kBlocks>& page, int start,
                                             const uint4 (&queries)[kBlocks]) const {
    // Of this lane's two positions, counted from the step's first.
    const auto offset = [&](int half) { return start + half * 8 + lane_ / 4 - first_; };
    // Positions past the last token get its numbers: a weight of zero would not hide a stale NaN.
    if (start + kPagePositions > first_) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (offset(half) < 0) continue;
        read_row(page.keys.rows[half], scratch<Scratch>().fresh[kKey][min(offset(half), tokens_ - 1)]);
        read_row(page.values.rows[half],
                 scratch<Scratch>().fresh[kValuePart][min(offset(half), tokens_ - 1)]);
      }
    }
    Softmax::score(scores, page.keys, queries);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int back = queries_.token(query_in(lane_ % 4 * 2 + i % 2)) - offset(i / 2);
      scores[i] = Shape::sees(back) ? Shape::exponent(scores[i]) : minus_infinity();
    }
  }

  __device__ __forceinline__ void attend(Softmax& softmax, int round) {
    if (page_start(round, 0) >= first_ + tokens_) return;
    uint4 queries[kBlocks];
    read_row(queries, scratch<Scratch>().queries[query_in(lane_ / 4)]);
    float scores[kHeldPages][4];
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held) {
#pragma unroll
      for (float& score : scores[held]) score = minus_infinity();
      if (held == 0 || page_start(round, held) < first_ + tokens_)
        score_page(scores[held], pages_[held], page_start(round, held), queries);
    }
    softmax.make_room(scores);
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held)
      if (held == 0 || page_start(round, held) < first_ + tokens_)
        softmax.add(scores[held], pages_[held].values);
  }

  [[nodiscard]] __device__ Exchange<Shape> exchange_of(int query) const {
    return {task_.exchange, queries_.row + queries_.token(query), queries_.head(query), strands_,
            last_round_ % Shape::kStrands};
  }

  // Merges the warps' results for half of the queries, and hands them on or finishes them.
  __device__ __forceinline__ void merge(const Softmax& softmax, int first) const {
    Scratch& shared = scratch<Scratch>();
    const bool odd = first != 0;
    const float total = across_lanes(Reduction::sum, odd ? softmax.total[1] : softmax.total[0], 4);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block)
      reinterpret_cast<float4*>(shared.outputs[warp_][lane_ % 4])[block * 8 + lane_ / 4] =
          softmax.output_of(block, odd);
    if (lane_ < kHalf) {
      shared.tops[lane_][warp_] = odd ? softmax.top[1] : softmax.top[0];
      shared.totals[lane_][warp_] = total;
    }
    sync_task_threads();
    const int queries = min(queries_.count - first, kHalf);
    const int items = queries * kSize / 2;
#pragma unroll 1
    for (int from = warp_ * kLanes; from < items; from += kTaskThreads) {
      const int item = min(from + lane_, items - 1);
      finish(first + item / (kSize / 2), item % (kSize / 2) * 2, from + lane_ < items);
    }
    sync_task_threads();
    if (const int index = task_.thread.index; merges_ && index % kHalf < queries)
      exchange_of(first + index % kHalf).clear_totals(index / kHalf);
  }

  __device__ __forceinline__ void finish(int query, int column, bool exists) const {
    const Scratch& shared = scratch<Scratch>();
    const int slot = query % kHalf;
    const int row = queries_.row + queries_.token(query);
    const int output_column = queries_.head(query) * kSize + column;
    Site<Body::template Epilogue, 2> site[1];
    site[0].fetch(task_.operands, row, output_column);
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
    if (!merges_) {
      if (exists) exchange_of(query).send(column, sum);
      return;
    }
    if (strands_ > 1) sum = exchange_of(query).gather(column, sum, exists);
    const float results[2] = {__fdividef(sum.outputs[0], sum.total), __fdividef(sum.outputs[1], sum.total)};
    settle(task_.operands, site, [&](int /*site*/) { return exists; });
    if (exists)
      task_.store(row, output_column, site[0].evaluate(kValue, 0, nullptr, results),
                  site[0].evaluate(kValue, 1, nullptr, results + 1));
  }

  const Task<Body>& task_;
  const Queries<Shape> queries_;
  const int warp_;
  const int lane_;
  const int first_;      // the position of the sequence's first token in the step
  const int tokens_;     // up to that of the last query
  const int strands_;    // that these queries have
  const bool is_first_;  // of the task
  const bool merges_;
  const int last_round_;
  const int* const page_table_;
  Page<kBlocks> pages_[kHeldPages] = {};
};

}  // namespace onekernel::device
