// One piece of attention: a few queries of one sequence and KV head, over some strands of its positions.
//
// In each round of a strand, each warp takes a few pages. This step's keys and values come from shared
// memory, but take their places among the cached ones. So a position is summed in the same way whichever step
// it came in, and whoever else is in the step.
#pragma once

#include "ops/attention/head.cuh"
#include "ops/attention/merge.cuh"
#include "ops/attention/pages.cuh"
#include "ops/attention/paths.cuh"

namespace onekernel::device {

template <class Shape, class Body, class Ring>
class AttentionPiece : PieceMerger<Shape, Body> {
  using Merger = PieceMerger<Shape, Body>;
  using Merger::finish, Merger::head_of, Merger::merge;
  using Merger::kBlocks, Merger::kHalf, Merger::kPadded, Merger::kSize;
  using Merger::kv_head_, Merger::piece_, Merger::task_, Merger::thread_;
  using typename Merger::Row, typename Merger::Scratch, typename Merger::Softmax, typename Merger::T;

  static constexpr int kHeldPages = Shape::kHeldPages;

  static constexpr bool kHasLateValues = Pages<Shape, Body, Ring>::kHasLateValues;

  enum Part : unsigned char { kKey, kValuePart };

 public:
  __device__ AttentionPiece(const Task<Body>& task, Ring& ring, int kv_head, const Piece<Shape>& piece)
      : Merger(task, kv_head, piece),
        pages_(task.cache, kv_head, ring),
        first_(piece.first_position()),
        tokens_(piece.token(piece.count - 1) + 1) {}

  // The first lanes get the warp's pages of a round. One that is not cached is -1.
  __device__ static int look_up_pages(const Task<Body>& task, const Thread& thread, const Piece<Shape>& piece,
                                      int round) {
    const int start = page_start(round, thread.lane, thread.warp);
    return thread.lane < kHeldPages && start < piece.first_position() ? page_at(task, piece, start) : -1;
  }

  // `page` has its first pages, and `next_page` those of the task's next piece. A round's loads are in flight
  // while the one before is merged, and the round after it is on its way to L2.
  __device__ __forceinline__ void run(int page, int next_page, bool is_first) {
    const int fresh_page =
        page_at(task_, piece_, first_ + (piece_.is_tree() ? 0 : min(thread_.lane, tokens_ - 1)));
    if (is_first) pages_.begin(thread_, page);
    if constexpr (Body::kRows == kBatchWidth)
      if (is_first) task_.wait_for_inputs();
    Softmax softmax;
    int strand = -1;
#pragma unroll 1
    for (Place at = piece_.start();; at = piece_.after(at)) {
      thread_ = Thread();
      const bool more = at.strand < piece_.end;
      int ahead = -1;
      bool goes_on = false;
      if (more) {
        const Place next = piece_.after(at);
        ahead = next.strand < piece_.end ? look_up_pages(task_, thread_, piece_, next.round) : next_page;
        if (at.strand == strand) pages_.expect(page);
        pages_.fetch(thread_, page, ahead);
        goes_on = next.strand == at.strand;
      }
      if (strand < 0) {
        run_prologues(fresh_page);
        sync_task_threads();
        if (is_first) task_.note_inputs_ready();
        // The next layer reads the same pages of its own cache. In a small model they stay in L2 until then.
        if (Body::kRows == kMaxWidth && is_first && piece_.after(at).strand == piece_.end)
          pages_.prefetch_page(page, task_.next_cache - task_.cache);
        softmax = {};
      } else if (at.strand != strand) {
#pragma unroll 1
        for (int first = 0; first < piece_.count; first += kHalf) merge(softmax, strand, first);
        softmax = {};
      }
      if (!more) break;
      strand = at.strand;
      const int own_page = page;
      page = ahead;
      // Long strands keep memory busy anyway, and two rounds of them would not fit in L2.
      if (!goes_on) pages_.expect(ahead);
      attend(softmax, at.round, own_page);
    }
    if (piece_.merges() && piece_.strands() > 1) finish();
  }

 private:
  __device__ static int page_start(int round, int held, int warp) {
    return ((round * kHeldPages + held) * kWarps + warp) * kPagePositions;
  }
  [[nodiscard]] __device__ int page_start(int round, int held) const {
    return page_start(round, held, thread_.warp);
  }

  __device__ static int page_at(const Task<Body>& task, const Piece<Shape>& piece, int position) {
    const int* table = task.arguments.pages + task.arguments.mail.pages_at(control().step.seat[piece.row]);
    return static_cast<int>(load_relaxed(table + position / kPagePositions));
  }

  [[nodiscard]] __device__ T* cached(int page, int slot, int part) const {
    return task_.cache + cache_index(page, slot, kv_head_, part, Shape::kKvHeads, kSize);
  }

  // A warp takes a query, or a token's key and value. Lane t has the page of token t.
  __device__ __forceinline__ void run_prologues(int fresh_page) const {
    Scratch& shared = scratch<Scratch>();
    const Paths paths(piece_);
    const int fresh = Shape::kHasTrees ? paths.count() : tokens_;
#pragma unroll 1
    for (int item = thread_.warp; item < piece_.count + fresh; item += kWarps) {
      if (item < piece_.count) {
        HeadRow<Body::template Prologue0, T, kSize> query;
        query.fetch(task_.operands, piece_.row + piece_.token(item), head_of(item), thread_.lane);
        wait_until([&] { return query.has_come(task_.operands); });
        finish_row(query, shared.queries[item], nullptr);
        continue;
      }
      const int index = item - piece_.count;
      const int token = paths.token_at(index);
      HeadRow<Body::template Prologue1, T, kSize> key;
      HeadRow<Body::template Prologue2, T, kSize> value;
      key.fetch(task_.operands, piece_.row + token, kv_head_, thread_.lane);
      value.fetch(task_.operands, piece_.row + token, kv_head_, thread_.lane);
      int page = __shfl_sync(kAllLanes, fresh_page, token);
      int place = first_ + token;
      if (piece_.is_tree() && token > 0) {
        place = piece_.row + token;
        page = task_.arguments.trees.spare_page + place / kPagePositions;
      }
      // One piece of those that have a token's first query writes it to the cache.
      const bool writes = piece_.merges() && token * Shape::kSharing >= piece_.first;
      const auto row = [&](Part part) {
        return writes ? cached(page, place % kPagePositions, part) : nullptr;
      };
      wait_until([&] { return key.has_come(task_.operands) & value.has_come(task_.operands); });
      finish_row(key, shared.fresh[kKey][index], row(kKey));
      finish_row(value, shared.fresh[kValuePart][index], row(kValuePart));
    }
  }

  template <class AnyRow>
  __device__ void finish_row(AnyRow& row, Row& to, T* cache_row) const {
    row.template finish<kPadded>(thread_.lane, [&](int index, uint2 words) {
      reinterpret_cast<uint2*>(to)[index] = words;
      if (cache_row != nullptr) reinterpret_cast<uint2*>(cache_row)[index] = words;
    });
  }

  __device__ void read_row(uint4 (&to)[kBlocks], const Row& from) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) to[block] = from[block * 4 + thread_.lane % 4];
  }

  // The first half of the queries has the mma's even columns.
  [[nodiscard]] __device__ int query_in(int column) const {
    return min(column / 2 + column % 2 * kHalf, piece_.count - 1);
  }

  // One of this lane's two positions in the page at `start`, counted from the step's first.
  [[nodiscard]] __device__ int offset_of(int start, int half) const {
    return start + half * 8 + thread_.lane / 4 - first_;
  }

  // Positions past the last token get its numbers: a weight of zero would not hide a stale NaN.
  template <bool kKeys, bool kValues>
  __device__ __forceinline__ void take_fresh(Page<kBlocks>& page, int start) const {
    if (start + kPagePositions <= first_) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (offset_of(start, half) < 0) continue;
      const int token = min(offset_of(start, half), tokens_ - 1);
      if constexpr (kKeys) read_row(page.keys.rows[half], scratch<Scratch>().fresh[kKey][token]);
      if constexpr (kValues) read_row(page.values.rows[half], scratch<Scratch>().fresh[kValuePart][token]);
    }
  }

  __device__ __forceinline__ void score_page(float (&scores)[4], Page<kBlocks>& page, int start,
                                             const uint4 (&queries)[kBlocks]) const {
    take_fresh<true, !kHasLateValues>(page, start);
    Softmax::score(scores, page.keys, queries);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = piece_.token(query_in(thread_.lane % 4 * 2 + i % 2));
      const int back = (Shape::kWindow != 0 && piece_.is_tree() ? piece_.depth_of(token) : token) -
                       offset_of(start, i / 2);
      scores[i] = Shape::sees(back, Shape::window()) ? Shape::exponent(scores[i]) : minus_infinity();
    }
  }

  // A page that a tree reaches into has other rows for each token, so each gets a product of its own. It
  // calls use(has, back) for each: whether a score is the token's, and how far back its position is.
  template <class Use>
  __device__ __forceinline__ void for_paths(PageRows<kBlocks>& rows, Part part, int start, Use use) const {
    const Paths paths(piece_);
    const auto offset = [&](int half) { return offset_of(start, half); };
#pragma unroll 1
    for (int token = piece_.token(0); token < tokens_; ++token) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        if (offset(half) >= 0)
          read_row(rows.rows[half],
                   scratch<Scratch>().fresh[part][paths.index_of_ancestor(token, offset(half))]);
      use([&](int i) { return piece_.token(query_in(thread_.lane % 4 * 2 + i % 2)) == token; },
          [&](int i) { return piece_.depth_of(token) - offset(i / 2); });
    }
  }

  __device__ __forceinline__ void score_paths(float (&scores)[4], Page<kBlocks>& page, int start,
                                              const uint4 (&queries)[kBlocks]) const {
    for_paths(page.keys, kKey, start, [&](auto has, auto back) {
      float own[4];
      Softmax::score(own, page.keys, queries);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (has(i) && Shape::sees(back(i), Shape::window())) scores[i] = Shape::exponent(own[i]);
    });
  }

  __device__ __forceinline__ void add_paths(Softmax& softmax, const float (&scores)[4], Page<kBlocks>& page,
                                            int start) const {
    for_paths(page.values, kValuePart, start, [&](auto has, auto /*back*/) {
      float own[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) own[i] = has(i) ? scores[i] : minus_infinity();
      softmax.add(own, page.values);
    });
  }

  __device__ __forceinline__ void attend(Softmax& softmax, int round, int page) {
    if (page_start(round, 0) >= first_ + tokens_) return;
    const auto has_paths = [&](int held) {
      return piece_.is_tree() && page_start(round, held) + kPagePositions > first_;
    };
    uint4 queries[kBlocks];
    read_row(queries, scratch<Scratch>().queries[query_in(thread_.lane / 4)]);
    float scores[kHeldPages][4];
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held) {
#pragma unroll
      for (float& score : scores[held]) score = minus_infinity();
      if (held > 0 && page_start(round, held) >= first_ + tokens_) continue;
      if (has_paths(held)) {
        score_paths(scores[held], pages_.held[held], page_start(round, held), queries);
      } else {
        score_page(scores[held], pages_.held[held], page_start(round, held), queries);
      }
    }
    if constexpr (kHasLateValues) pages_.fetch_values(thread_, page);
    softmax.make_room(scores);
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held) {
      if (held > 0 && page_start(round, held) >= first_ + tokens_) continue;
      if (has_paths(held)) {
        add_paths(softmax, scores[held], pages_.held[held], page_start(round, held));
      } else {
        if constexpr (kHasLateValues) take_fresh<false, true>(pages_.held[held], page_start(round, held));
        softmax.add(scores[held], pages_.held[held].values);
      }
    }
  }

  Pages<Shape, Body, Ring> pages_;
  const int first_;   // the position of the sequence's first token in the step
  const int tokens_;  // up to that of the last query
};

}  // namespace onekernel::device
