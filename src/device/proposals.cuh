// A draft's children, in the sampler's two halves: all workers find the best few of each part of a row, and
// then one warp finds the best of those.
#pragma once

#include "device/logit_parts.cuh"

namespace onekernel::device {

template <class Kernel>
class DraftRow {
  static constexpr int kPerLane = kLogitPart / kLanes;

  // In place of a part's logits.
  struct alignas(8) Candidate {
    float key;
    int id;
  };

 public:
  __device__ DraftRow(const Arguments& arguments, int row, int lane)
      : arguments_(arguments),
        model_(arguments.models[control().step.model]),
        proposer_(arguments.trees.rules, control().step, row,
                  arguments.sequences[control().step.seat[row]].sampling,
                  arguments.histories + 1LL * control().step.seat[row] * Kernel::kVocabulary),
        results_(LogitRow::of<Kernel>(arguments, row, LogitRow::kScaled)),
        row_(row),
        lane_(lane) {}

  // Those of a table that is padded further than the target's are left out.
  __device__ static int columns(const Arguments& arguments) {
    return min(arguments.models[control().step.model].logits.columns, Kernel::kVocabulary);
  }

  __device__ __forceinline__ void sum_up(int part) const {
    const int first = part * kLogitPart + lane_ * kPerLane;
    const int last = columns(arguments_) - 1;
    const float* from = left_in<float>(model_.logits, control().step.model, Kernel::kRows, row_,
                                       min(first, last / kPerLane * kPerLane));
    unsigned words[kPerLane];
    int ids[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i % 4 == 0) load_relaxed<16>(words + i, from + i);
      ids[i] = model_.token_ids == nullptr ? min(first + i, last) : model_.token_ids[min(first + i, last)];
    }
    float keys[kPerLane];
    float weights[kPerLane];
    const auto weigh = [&](auto value_of) {
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const Proposer::Value value =
            value_of(first + i <= last ? __uint_as_float(words[i]) : minus_infinity(), ids[i]);
        keys[i] = value.key;
        weights[i] = value.weight;
      }
    };
    // One branch for all, since jumping over each logit's noise misses the instruction cache.
    if (proposer_.is_plain()) {
      weigh([](float logit, int /*id*/) { return Proposer::plain(logit); });
    } else {
      weigh([&](float logit, int id) { return proposer_(logit, id); });
    }
    const float2 sums = softmax_of(weights, [](int /*i*/) { return 1.F; });
    const Draw best = largest(keys, [&](int i) { return ids[i]; });
    if (lane_ < kMaxBranches) candidates_of(part)[lane_] = {best.sum, best.id};
    if (lane_ == 0) results_.summaries[part] = {sums.x, sums.y, best.sum};
  }

  // A row's best tokens are in its best parts.
  __device__ __forceinline__ void make_offers() const {
    constexpr int kOwn = ceil_div(logit_parts(Kernel::kVocabulary), kLanes);
    const int parts = logit_parts(columns(arguments_));
    float keys[kOwn];
    float tops[kOwn];
    float totals[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const bool exists = i * kLanes + lane_ < parts;
      const float4 summary =
          *reinterpret_cast<const float4*>(results_.summaries + min(i * kLanes + lane_, parts - 1));
      tops[i] = summary.x;
      totals[i] = exists ? summary.y : 0;
      keys[i] = exists ? summary.z : minus_infinity();
    }
    const Draw own = largest(keys, [&](int i) { return i * kLanes + lane_; });
    const int part = min(__shfl_sync(kAllLanes, own.id, lane_ / kMaxBranches), parts - 1);
    const bool exists = lane_ < kMaxBranches * min(parts, kMaxBranches);
    const Candidate candidate = candidates_of(part)[lane_ % kMaxBranches];
    const float2 sums = softmax_of(tops, [&](int i) { return totals[i]; });
    float key[1] = {exists ? candidate.key : minus_infinity()};
    const Draw best = largest(key, [&](int /*i*/) { return candidate.id; });
    if (lane_ < kMaxBranches)
      arguments_.trees.offers[row_ * kMaxBranches + lane_] =
          proposer_.offer(best.id, best.sum, lane_, sums.x, sums.y);
  }

 private:
  [[nodiscard]] __device__ Candidate* candidates_of(int part) const {
    return reinterpret_cast<Candidate*>(results_.values + part * kLogitPart);
  }

  // The warp's largest weight, and the total relative to it.
  template <int kCount, class Factor>
  __device__ __forceinline__ static float2 softmax_of(const float (&weights)[kCount], Factor factor) {
    float top = minus_infinity();
#pragma unroll
    for (const float weight : weights) top = fmaxf(top, weight);
    top = across_lanes(Reduction::max, top);
    float total = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) total += factor(i) * __expf(weights[i] - top);
    return {top, across_lanes(Reduction::sum, total)};
  }

  // Lane r gets the warp's key of rank r, for the first kMaxBranches.
  template <int kCount, class IdOf>
  __device__ __forceinline__ Draw largest(float (&keys)[kCount], IdOf id_of) const {
    Draw own;
#pragma unroll 1
    for (int rank = 0; rank < kMaxBranches; ++rank) {
      float top = minus_infinity();
#pragma unroll
      for (const float key : keys) top = fmaxf(top, key);
      top = value_of_rank(__reduce_max_sync(kAllLanes, rank_of(top)));
      int id = 0x7FFFFFFF;
#pragma unroll
      for (int i = 0; i < kCount; ++i) id = min(id, keys[i] == top ? id_of(i) : id);
      id = __reduce_min_sync(kAllLanes, id);
#pragma unroll
      for (int i = 0; i < kCount; ++i) keys[i] = id_of(i) == id ? minus_infinity() : keys[i];
      if (lane_ == rank) own = {top, 0, top > minus_infinity() ? id : 0};
    }
    return own;
  }

  const Arguments& arguments_;
  const ModelArguments& model_;
  const Proposer proposer_;
  const LogitRow results_;
  const int row_;
  const int lane_;
};

template <class Kernel>
__device__ __forceinline__ void sum_up_proposals(const Arguments& arguments, const Thread& thread,
                                                 Rows rows) {
  for_own_parts(thread, rows, logit_parts(DraftRow<Kernel>::columns(arguments)),
                [&](int row, int part) { DraftRow<Kernel>(arguments, row, thread.lane).sum_up(part); });
}

}  // namespace onekernel::device
