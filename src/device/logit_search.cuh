// Questions about a whole row of logits, which all of a worker's task threads ask together. A part is read
// only if its summary cannot answer. Sums have a fixed order, so an answer depends on the row alone.
#pragma once

#include "device/logit_parts.cuh"

namespace onekernel::device {

template <int kParts>
class LogitSearch {
  static constexpr int kPerLane = kLogitPart / kLanes;
  // Three rounds of reads. That is a sixth of a large vocabulary, which settles most tries at a top_p of 0.9.
  static constexpr int kPartsAtFirst = 96;

 public:
  struct Scratch {
    Draw draws[kWarps];
    float numbers[kWarps];
    alignas(16) float few[kTaskThreads];
    int counts[kTaskThreads];
    int matches;
    float kth;
    unsigned digit;
    int left;
    int taken;
  };
  static_assert(sizeof(Scratch) <= kStepEndScratchBytes);

  __device__ LogitSearch(const Thread& thread, const LogitRow& row) : thread_(thread), row_(row) {
    for_each_summary([&](const LogitSummary& part) { own_top_ = max_or_nan(own_top_, part.top); });
    top = across_block(Reduction::max, own_top_);
    for_each_summary([&](const LogitSummary& part) { total += part.total * __expf(part.top - top); });
    total = across_block(Reduction::sum, total);
  }

  float top = 0;
  float total = 0;  // of exp(logit - top), which is a token's weight

  [[nodiscard]] __device__ bool is_finite() const { return fabsf(top) < -minus_infinity(); }

  [[nodiscard]] __device__ bool lacks_mask() const {
    float lacks = 0;
    for_each_summary([&](const LogitSummary& part) { lacks += part.draw_id == kMaskMissing ? 1 : 0; });
    return across_block(Reduction::max, lacks) > 0;
  }

  // The weights of the tokens from `floor` up. One worker reads a row slowly, so as soon as they are sure to
  // be below `limit`, or sure not to be, it returns a bound that is on the same side. A limit of 0 gives the
  // sum.
  [[nodiscard]] __device__ __forceinline__ float weight_from(float floor, float limit) const {
    const auto wanted = [&](const LogitSummary& part) { return part.top >= floor; };
    float sum = 0;
#pragma unroll 1
    for (int begin = 0, end = 0; end < kParts; begin = end) {
      end = min(begin + max(begin / 2, kPartsAtFirst), kParts);
      float own = 0;
      scan<4>(begin, end, wanted, [&](int /*id*/, float logit) {
        own += fast_exp2(logit >= floor ? (logit - top) * kLog2E : minus_infinity());
      });
      sum += across_block(Reduction::sum, own);
      if (limit == 0) continue;
      if (sum >= limit) break;
      own = 0;
      for_each_summary(
          [&](const LogitSummary& part) { own += wanted(part) ? part.total * __expf(part.top - top) : 0; },
          end);
      if (const float most = sum + across_block(Reduction::sum, own); most < limit) return most;
    }
    return sum;
  }

  // The best draw among the tokens from `floor` up.
  [[nodiscard]] __device__ __forceinline__ Draw best_from(float floor, const Noise& noise) const {
    Draw best;
    for_each_summary([&](const LogitSummary& part) {
      if (part.draw_logit >= floor) best.offer({part.draw_sum, part.draw_logit, part.draw_id});
    });
    best = across_block(best);
    const float record = best.sum;
    scan<1>(
        0, kParts,
        [&](const LogitSummary& part) {
          return part.top >= floor && part.draw_logit < floor && part.draw_sum >= record;
        },
        [&](int id, float logit) {
          if (logit >= floor) best.offer({logit + noise(id), logit, id});
        });
    return across_block(best);
  }

  // The k-th largest logit, found a byte at a time until few logits begin with those bytes. The row must
  // have that many, and no NaN.
  [[nodiscard]] __device__ __forceinline__ float kth_largest(int k) const {
    Scratch& shared = scratch<Scratch>();
    const float floor = bound_for(k);
    unsigned prefix = 0;
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
      shared.counts[thread_.index] = 0;
      if (thread_.index == 0) shared.matches = 0;
      sync_task_threads();
      scan<1>(
          0, kParts, [&](const LogitSummary& part) { return part.top >= floor; },
          [&](int /*id*/, float logit) {
            const unsigned digits = rank_of(logit) >> shift;
            if (logit < floor || digits >> 8 != prefix) return;
            atomicAdd(&shared.counts[digits & 0xFF], 1);
            if (const int at = atomicAdd(&shared.matches, 1); at < kTaskThreads) shared.few[at] = logit;
          });
      sync_task_threads();
      if (const int matches = shared.matches; matches <= kTaskThreads) return kth_of_few(k, matches);
      if (thread_.warp == 0) find_digit(k);
      sync_task_threads();
      prefix = prefix << 8 | shared.digit;
      k = shared.left;
    }
    return value_of_rank(prefix);
  }

  // Calls use(index, id, logit) on some thread for each of the `count` likeliest tokens.
  template <class Use>
  __device__ __forceinline__ void for_likeliest(int count, Use use) const {
    Scratch& shared = scratch<Scratch>();
    if (thread_.index == 0) shared.taken = 0;
    const float least = kth_largest(count);
    // Of those that equal it, each pass takes the next id.
    int last = -1;
#pragma unroll 1
    for (int taken = 0; taken < count; ++taken) {
      Draw next;
      scan<1>(
          0, kParts, [&](const LogitSummary& part) { return part.top >= least; },
          [&](int id, float logit) {
            if (logit > least && last < 0) use(min(atomicAdd(&shared.taken, 1), count - 1), id, logit);
            if (logit == least && id > last) next.offer({0, logit, id});
          });
      next = across_block(next);
      if (last < 0) taken = min(shared.taken, count - 1);
      if (thread_.index == 0) use(taken, next.id, least);
      last = next.id;
    }
  }

  [[nodiscard]] __device__ float across_block(Reduction reduction, float value) const {
    float (&numbers)[kWarps] = scratch<Scratch>().numbers;
    value = across_lanes(reduction, value);
    if (thread_.lane == 0) numbers[thread_.warp] = value;
    sync_task_threads();
    value = identity(reduction);
#pragma unroll
    for (const float number : numbers) value = combine(reduction, value, number);
    sync_task_threads();
    return value;
  }

  [[nodiscard]] __device__ Draw across_block(Draw draw) const {
    Draw(&draws)[kWarps] = scratch<Scratch>().draws;
    draw = draw.across_lanes();
    if (thread_.lane == 0) draws[thread_.warp] = draw;
    sync_task_threads();
    draw = Draw(draws[thread_.lane % kWarps]).across_lanes();
    sync_task_threads();
    return draw;
  }

 private:
  template <class Use>
  __device__ void for_each_summary(Use use, int begin = 0) const {
#pragma unroll 3
    for (int part = begin + thread_.index; part < kParts; part += kTaskThreads)
      use(LogitSummary(row_.summaries[part]));
  }

  // Visits the logits of the parts that are wanted. A warp has the reads of kAtOnce parts in flight, and
  // makes up a short batch with minus infinity.
  template <int kAtOnce, class Wanted, class Visit>
  __device__ __forceinline__ void scan(int begin, int end, Wanted wanted, Visit visit) const {
#pragma unroll 1
    for (int first = begin + thread_.warp; first < end; first += kTaskThreads) {
      const int own = first + thread_.lane * kWarps;
      unsigned left = __ballot_sync(kAllLanes, own < end && wanted(LogitSummary(row_.summaries[own])));
#pragma unroll 1
      while (left != 0) {
        int ids[kAtOnce];
        float4 values[kAtOnce][kPerLane / 4];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i, left &= left - 1) {
          const int part = first + (__ffs(static_cast<int>(left)) - 1) * kWarps;
          ids[i] = left == 0 ? -1 : part * kLogitPart + thread_.lane * 4;
#pragma unroll
          for (int j = 0; j < kPerLane / 4; ++j)
            values[i][j] = *reinterpret_cast<const float4*>(row_.values + max(ids[i], 0) + j * kLanes * 4);
        }
        if constexpr (kAtOnce == 1) {
          // As a loop, which keeps the code of the rarer searches small.
          static_assert(kPerLane == 8);
          auto [now, later] = values[0];
#pragma unroll 1
          for (int i = 0; i < kPerLane; ++i) {
            visit(ids[0] + i / 4 * kLanes * 4 + i % 4, now.x);
            now = {now.y, now.z, now.w, later.x};
            later = {later.y, later.z, later.w, 0};
          }
        } else {
          // Else the assembler moves each read down to its use, and they are in flight one at a time.
          __syncwarp();
#pragma unroll
          for (int i = 0; i < kAtOnce * kPerLane; ++i) {
            const int part = i / kPerLane;
            const float logit = (&values[part][i % kPerLane / 4].x)[i % 4];
            visit(ids[part] + i % kPerLane / 4 * kLanes * 4 + i % 4,
                  ids[part] >= 0 ? logit : minus_infinity());
          }
        }
      }
    }
  }

  // A logit that at least k tokens reach: the k-th of the threads' largest.
  [[nodiscard]] __device__ float bound_for(int k) const {
    if (k > kTaskThreads) return minus_infinity();
    scratch<Scratch>().few[thread_.index] = own_top_;
    sync_task_threads();
    return kth_of_few(k, kTaskThreads);
  }

  // Each thread finds the place of one of them.
  [[nodiscard]] __device__ float kth_of_few(int k, int count) const {
    Scratch& shared = scratch<Scratch>();
    const float own = shared.few[thread_.index];
    int ahead = 0;
#pragma unroll 4
    for (int other = 0; other < count; ++other) {
      // With || this compiles to branches, which are far slower.
      const float logit = shared.few[other];
      ahead += (logit > own ? 1 : 0) + (logit == own && other < thread_.index ? 1 : 0);
    }
    if (thread_.index < count && ahead == k - 1) shared.kth = own;
    sync_task_threads();
    return shared.kth;
  }

  // One warp finds the count that holds the k-th token from above.
  __device__ void find_digit(int k) const {
    constexpr int kDigits = kTaskThreads / kLanes;
    Scratch& shared = scratch<Scratch>();
    const int highest = kTaskThreads - 1 - thread_.lane * kDigits;
    int own = 0;
#pragma unroll
    for (int i = 0; i < kDigits; ++i) own += shared.counts[highest - i];
    int reached = own;
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      if (const int before = __shfl_up_sync(kAllLanes, reached, distance); thread_.lane >= distance)
        reached += before;
    int left = k - (reached - own);
#pragma unroll 1
    for (int digit = highest; left > 0 && k <= reached; left -= shared.counts[digit--]) {
      shared.digit = digit;
      shared.left = left;
    }
  }

  const Thread& thread_;
  const LogitRow row_;
  float own_top_ = minus_infinity();
};

}  // namespace onekernel::device
