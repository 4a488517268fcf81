// An attention task. Warp w takes pages w, w + 8, ... of the sequence, a few in each round, and the warps'
// results are merged in order at the end. The first round's pages are fetched before the task waits for its
// inputs. This step's keys and values come from shared memory, but take their places among the cached ones,
// so a position is summed in the same way whichever step it came in.
#pragma once

#include "device/task.cuh"
#include "ops/attention/softmax.cuh"

namespace onekernel::device {

template <class Shape, class Body, int kWidth>
class AttentionHead {
  using T = typename Body::AnchorType;

  static constexpr int kSize = Shape::kHeadSize;
  static constexpr int kPadded = static_cast<int>(padded_depth(kSize));
  static constexpr int kBlocks = kPadded / kBlockColumns;
  static constexpr int kHeldPages = kPadded <= 128 ? 2 : 1;  // that a warp has registers for
  static constexpr int kRoundPositions = kWarps * kHeldPages * kPagePositions;
  static constexpr int kPair = kWidth == 1 ? 1 : 2;
  static constexpr int kMergedTokens = kWidth == 1 ? 1 : 4;  // at a time

  using Softmax = RunningSoftmax<T, kBlocks, kPair>;

  enum Part : unsigned char { kKey, kValuePart, kQuery };

  struct Scratch {
    uint4 fresh[3][kMaxWidth][kPadded / 8];  // this step's, by Part
    float outputs[kWarps][4][kPadded];
    float tops[4][kWarps];
    float totals[4][kWarps];
  };
  static_assert(sizeof(Scratch) == attention_scratch_bytes(kSize));

 public:
  __device__ AttentionHead(const Task<Body>& task, int head)
      : task_(task),
        head_(head),
        warp_(task.thread.warp),
        lane_(task.thread.lane),
        first_(control().step.position[0]),
        width_(kWidth == 1 ? 1 : step_width()) {}

  __device__ __forceinline__ void run() {
    const int first_round = Shape::kWindow == 0 ? 0 : max(first_ - Shape::kWindow + 1, 0) / kRoundPositions;
    const int last_round = (first_ + width_ - 1) / kRoundPositions;
    fetch_pages(first_round);
#pragma unroll 1
    for (int item = warp_; item < 3 * width_; item += kWarps) {
      const int token = kWidth == 1 ? 0 : item / 3;
      if (item % 3 == 0) run_prologue<Body::template Prologue0>(kQuery, token, head_);
      if (item % 3 == 1) run_prologue<Body::template Prologue1>(kKey, token, kv_head());
      if (item % 3 == 2) run_prologue<Body::template Prologue2>(kValuePart, token, kv_head());
    }
    sync_task_threads();
    task_.note_inputs_ready();

#pragma unroll 1
    for (int tokens_from = 0; tokens_from < width_; tokens_from += 8) {
      Softmax softmax;
#pragma unroll 1
      for (int round = first_round; round <= last_round; ++round) {
        attend(softmax, round, tokens_from);
        if (round < last_round || tokens_from + 8 < width_)
          fetch_pages(round < last_round ? round + 1 : first_round);
      }
#pragma unroll
      for (int parity = 0; parity < kPair; ++parity) merge(softmax, tokens_from, parity);
    }
  }

 private:
  [[nodiscard]] __device__ int kv_head() const { return head_ / Shape::kSharing; }

  [[nodiscard]] __device__ int page_start(int round, int held) const {
    return ((round * kHeldPages + held) * kWarps + warp_) * kPagePositions;
  }

  [[nodiscard]] __device__ T* cached(int position, int part) const {
    const int page = __ldg(task_.arguments.request.pages + position / kPagePositions);
    return task_.cache +
           cache_index(page, position % kPagePositions, kv_head(), part, Shape::kKvHeads, kSize);
  }

  // Whole pages. Past the cached positions they hold anything, and attend() replaces that.
  __device__ __forceinline__ void fetch_pages(int round) {
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held) {
      if (page_start(round, held) >= first_) break;
      const T* page = cached(page_start(round, held), kKey) + lane_ / 4 * kPadded + lane_ % 4 * 8;
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const auto part = [&](Part which) {
          return load_cached(page + cache_index(0, i / kBlocks * 8, 0, which, 1, kSize) +
                             i % kBlocks * kBlockColumns);
        };
        pages_[held].keys.rows[i / kBlocks][i % kBlocks] = part(kKey);
        pages_[held].values.rows[i / kBlocks][i % kBlocks] = part(kValuePart);
      }
    }
  }

  __device__ static uint4 load_cached(const T* from) {
    unsigned words[4];
    load_relaxed<16>(words, from);
    return {words[0], words[1], words[2], words[3]};
  }

  // One warp evaluates one head of one token, stats and all.
  template <template <int> class Generated>
  __device__ void run_prologue(Part part, int token, int head) const {
    using Formula = Generated<4>;
    constexpr int kSites = ceil_div(kPadded, 4 * kLanes);
    const auto column = [&](int site) { return (site * kLanes + lane_) * 4; };
    const bool writes_cache = part != kQuery && head_ % Shape::kSharing == 0;
    T* const row = writes_cache ? cached(first_ + token, part) : nullptr;
    Site<Generated, 4> sites[kSites];
#pragma unroll
    for (int i = 0; i < kSites; ++i)
      sites[i].fetch(task_.operands, token, head * kSize + min(column(i), kSize - 4));
    settle(task_.operands, sites);

    float stats[kMaxStats] = {};
#pragma unroll
    for (int stat = 0; stat < Formula::kStats; ++stat) {
      float total = identity(Formula::reduction(stat));
#pragma unroll
      for (int i = 0; i < kSites * 4; ++i)
        if (column(i / 4) < kSize)
          total = combine(Formula::reduction(stat), total, sites[i / 4].evaluate(stat, i % 4, stats));
      stats[stat] = across_lanes(Formula::reduction(stat), total);
    }
#pragma unroll
    for (int i = 0; i < kSites; ++i) {
      if (column(i) >= kPadded) break;
      const auto value = [&](int lane) { return sites[i].evaluate(kValue, lane, stats); };
      const uint2 words =
          column(i) < kSize ? uint2{T::word(value(0), value(1)), T::word(value(2), value(3))} : uint2{};
      reinterpret_cast<uint2*>(scratch<Scratch>().fresh[part][token])[column(i) / 4] = words;
      if (writes_cache) reinterpret_cast<uint2*>(row)[column(i) / 4] = words;
    }
  }

  __device__ void read_fresh(uint4 (&to)[kBlocks], Part part, int token) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block)
      to[block] = scratch<Scratch>().fresh[part][token][block * 4 + lane_ % 4];
  }

  __device__ __forceinline__ void score_page(float (&scores)[4], Page<kBlocks>& page, int start,
                                             const uint4 (&queries)[kBlocks], int tokens_from) const {
    // Of this lane's two positions, counted from the step's first.
    const auto offset = [&](int half) { return start + half * 8 + lane_ / 4 - first_; };
    // Positions past the step get its last token's numbers: a weight of zero would not hide a stale NaN.
    if (start + kPagePositions > first_) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (offset(half) < 0) continue;
        read_fresh(page.keys.rows[half], kKey, kWidth == 1 ? 0 : min(offset(half), width_ - 1));
        read_fresh(page.values.rows[half], kValuePart, kWidth == 1 ? 0 : min(offset(half), width_ - 1));
      }
    }
    Softmax::score(scores, page.keys, queries);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int back = min(tokens_from + lane_ % 4 * 2 + i % 2, width_ - 1) - offset(i / 2);
      const bool seen = back >= 0 && (Shape::kWindow == 0 || back < Shape::kWindow);
      scores[i] = seen ? Shape::exponent(scores[i]) : minus_infinity();
    }
  }

  __device__ __forceinline__ void attend(Softmax& softmax, int round, int tokens_from) {
    if (page_start(round, 0) >= first_ + width_) return;
    uint4 queries[kBlocks];
    read_fresh(queries, kQuery, min(tokens_from + lane_ / 4, width_ - 1));
    float scores[kHeldPages][4];
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held) {
#pragma unroll
      for (float& score : scores[held]) score = minus_infinity();
      if (held == 0 || page_start(round, held) < first_ + width_)
        score_page(scores[held], pages_[held], page_start(round, held), queries, tokens_from);
    }
    softmax.make_room(scores);
#pragma unroll
    for (int held = 0; held < kHeldPages; ++held)
      if (held == 0 || page_start(round, held) < first_ + width_)
        softmax.add(scores[held], pages_[held].values);
  }

  // Merges the warps' results for tokens `tokens_from + parity`, + 2, + 4 and + 6, and runs the epilogue.
  __device__ __forceinline__ void merge(const Softmax& softmax, int tokens_from, int parity) const {
    Scratch& shared = scratch<Scratch>();
    const float total = across_lanes(Reduction::sum, softmax.total[parity], 4);
    if (const int slot = lane_ % 4; slot < kMergedTokens) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block)
        reinterpret_cast<float4*>(shared.outputs[warp_][slot])[block * 8 + lane_ / 4] =
            softmax.output_of(block, parity);
      if (lane_ < 4) {
        shared.tops[slot][warp_] = softmax.top[parity];
        shared.totals[slot][warp_] = total;
      }
    }
    sync_task_threads();
    constexpr int kItems = kMergedTokens * kSize / 2;
#pragma unroll 1
    for (int first = warp_ * kLanes; first < kItems; first += kTaskThreads) {
      const int item = min(first + lane_, kItems - 1);
      const int slot = kWidth == 1 ? 0 : item / (kSize / 2);
      const int token = tokens_from + 2 * slot + parity;
      finish(token, slot, 2 * item - slot * kSize, first + lane_ < kItems && token < width_);
    }
    sync_task_threads();
  }

  __device__ __forceinline__ void finish(int token, int slot, int column, bool exists) const {
    const Scratch& shared = scratch<Scratch>();
    Site<Body::template Epilogue, 2> site[1];
    site[0].fetch(task_.operands, token, head_ * kSize + column);
    float top = Softmax::kNoScore;
#pragma unroll
    for (const float each : shared.tops[slot]) top = fmaxf(top, each);
    float total = 0;
    float results[2] = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float factor = fast_exp2(shared.tops[slot][warp] - top);
      total = fmaf(factor, shared.totals[slot][warp], total);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        results[i] = fmaf(factor, shared.outputs[warp][slot][Softmax::place_of(column + i)], results[i]);
    }
#pragma unroll
    for (float& result : results) result = __fdividef(result, total);
    settle(task_.operands, site, [&](int /*site*/) { return exists; });
    if (exists)
      task_.store(token, head_ * kSize + column, site[0].evaluate(kValue, 0, nullptr, results),
                  site[0].evaluate(kValue, 1, nullptr, results + 1));
  }

  const Task<Body>& task_;
  const int head_;
  const int warp_;
  const int lane_;
  const int first_;  // the position of the step's first token
  const int width_;
  Page<kBlocks> pages_[kHeldPages] = {};
};

template <int kQueryHeads, int kKeyHeads, int kSize, unsigned kScaleBits, int kWindowPositions,
          unsigned kSoftCapBits = 0>
struct Attention {
  static constexpr int kKvHeads = kKeyHeads;
  static constexpr int kSharing = kQueryHeads / kKeyHeads;
  static constexpr int kHeadSize = kSize;
  static constexpr int kWindow = kWindowPositions;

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
#pragma unroll 1
    for (int head = task.begin / kSize; head < task.end / kSize; ++head) {
      if (step_width() == 1) {
        AttentionHead<Attention, Body, 1>(task, head).run();
      } else {
        AttentionHead<Attention, Body, kMaxWidth>(task, head).run();
      }
    }
  }
};

}  // namespace onekernel::device
