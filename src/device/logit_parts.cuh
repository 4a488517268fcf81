// The first half of sampling, which all workers share. A warp takes a part of a row of logits, adjusts it,
// and sums it up so that the second half can skip most parts.
#pragma once

#include "device/dtypes.cuh"
#include "device/math.cuh"
#include "device/shared.cuh"
#include "runtime/proposal.h"

namespace onekernel::device {

// A token's try at being chosen.
struct Draw {
  float sum = minus_infinity();  // of its logit and its noise
  float logit = minus_infinity();
  int id = 0;

  __device__ void offer(const Draw& other) {
    if (other.id < id ? other.sum >= sum : other.sum > sum) *this = other;
  }

  [[nodiscard]] __device__ Draw across_lanes() const {
    const unsigned rank = rank_of(sum);
    const bool is_best = rank == __reduce_max_sync(kAllLanes, rank);
    const int first = __reduce_min_sync(kAllLanes, is_best ? id : 0x7FFFFFFF);
    const int lane = __ffs(static_cast<int>(__ballot_sync(kAllLanes, is_best && id == first))) - 1;
    return {__shfl_sync(kAllLanes, sum, lane), __shfl_sync(kAllLanes, logit, lane), first};
  }
};

// A row's logits in float32, with minus infinity past the end.
struct LogitRow {
  float* values;
  LogitSummary* summaries;

  // As the model gave them, as the token is drawn from them, or as the draft drew the row's children.
  enum Kind : unsigned char { kRaw, kScaled, kDrafted };

  template <class Kernel>
  __device__ static LogitRow of(const Arguments& arguments, int row, Kind kind) {
    const long long first =
        (1LL * logit_kinds(Kernel::kIsMultiStep) * row + kind) * logit_parts(Kernel::kVocabulary);
    return {arguments.sampler_logits + first * kLogitPart, arguments.logit_summaries + first};
  }
};

// Those that need the sampler. For a whole warp.
template <class Kernel>
__device__ inline Rows sampled_rows(const Thread& thread) {
  const Step& step = control().step;
  return rows_where<Kernel::kRows>(
      thread.lane, [&](int row) { return row < step.width && step.purpose[row] > Purpose::argmax; });
}

template <class Kernel>
__device__ inline const typename Kernel::Logit* logit_at(const Arguments& arguments, int row, int id) {
  return left_in<typename Kernel::Logit>(arguments.models[0].logits, 0, Kernel::kRows, row, id);
}

template <class Kernel>
class LogitPart {
  static constexpr int kPerLane = kLogitPart / kLanes;

 public:
  __device__ LogitPart(const Arguments& arguments, int row, int part, int lane)
      : arguments_(arguments),
        row_(row),
        part_(part),
        lane_(lane),
        first_(part * kLogitPart + lane * kPerLane) {}

  __device__ __forceinline__ void run() {
    const Step& step = control().step;
    const int seat = step.seat[row_];
    const Sampling sampling = arguments_.sequences[seat].sampling;
    const bool is_scored = step.purpose[row_] == Purpose::score;
    read();
    if (is_scored || sampling.logprobs != kNoLogprobs) write(LogitRow::kRaw, {});
    if (is_scored) return;

    const History* history = arguments_.histories + 1LL * seat * Kernel::kVocabulary;
    if (sampling.adjusts()) adjust(sampling, history);
    unsigned allowed = ~0U;
    bool has_mask = true;
    if (sampling.masked != 0) {
      has_mask = acquire_system(&arguments_.mail.box->mask_position[seat]) == step.position[row_];
      allowed = load_system(arguments_.mail.mask_of(seat) + first_ / 32) >> first_ % 32;
    }
    const bool draws = sampling.temperature > 0;
    const float scale = draws ? __fdividef(1, sampling.temperature) : 1;
    const Noise noise(sampling.seed, step.position[row_] + 1);
    Draw best;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      values_[i] = (allowed >> i & 1) != 0 || isnan(values_[i]) ? values_[i] * scale : minus_infinity();
      const float luck = noise(first_ + i);
      best.offer({values_[i] + (draws ? luck : 0), values_[i], first_ + i});
    }
    best = best.across_lanes();
    if (!__all_sync(kAllLanes, has_mask)) best.id = kMaskMissing;
    write(LogitRow::kScaled, best);
    if constexpr (Kernel::kIsMultiStep)
      if (draws && step.path[row_] != 0) write_drafted(sampling, history);
  }

 private:
  // A node's history has its path too.
  __device__ __forceinline__ void adjust(const Sampling& sampling, const History* history) {
    History own[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) own[i] = history[min(first_ + i, Kernel::kVocabulary - 1)];
    if constexpr (Kernel::kHasTrees)
      control().step.for_path(row_, [&](int other) {
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) own[i].uses += control().step.id[other] == first_ + i ? 1 : 0;
      });
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) values_[i] = adjusted(values_[i], own[i], sampling);
  }

  // The draft's last step has run every node that has children.
  __device__ __forceinline__ void write_drafted(const Sampling& sampling, const History* history) {
    const ModelArguments& draft = arguments_.models[1];
    const int row = arguments_.trees.round->forest.nodes[row_].row;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int id = min(first_ + i, Kernel::kVocabulary - 1);
      const int column = draft.columns == nullptr ? id : draft.columns[id];
      const bool exists = id == first_ + i && column >= 0 && column < draft.logits.columns;
      const float logit = *left_in<float>(draft.logits, 1, Kernel::kRows, row, exists ? column : 0);
      values_[i] = Proposer::scaled(exists ? logit : minus_infinity(), id, sampling, history);
    }
    write(LogitRow::kDrafted, {});
  }

  __device__ void read() {
    using Logit = typename Kernel::Logit;
    constexpr int kWords = kPerLane * sizeof(Logit) / 4;
    const Logit* from = logit_at<Kernel>(
        arguments_, row_, min(first_, static_cast<int>(row_pitch(Kernel::kVocabulary)) - kPerLane));
    unsigned words[kWords];
#pragma unroll
    for (int i = 0; i < kWords; i += 4)
      load_relaxed<16>(words + i, reinterpret_cast<const unsigned*>(from) + i);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      values_[i] = first_ + i < Kernel::kVocabulary ? Logit::element(words, i) : minus_infinity();
  }

  __device__ void write(LogitRow::Kind kind, const Draw& best) const {
    const LogitRow to = LogitRow::of<Kernel>(arguments_, row_, kind);
    float top = minus_infinity();
#pragma unroll
    for (const float value : values_) top = max_or_nan(top, value);
    top = across_lanes(Reduction::max, top);
    float total = 0;
#pragma unroll
    for (const float value : values_) total += __expf(value - fmaxf(top, -3e38F));
    total = across_lanes(Reduction::sum, total);
#pragma unroll
    for (int i = 0; i < kPerLane; i += 4)
      *reinterpret_cast<float4*>(to.values + first_ + i) = {values_[i], values_[i + 1], values_[i + 2],
                                                            values_[i + 3]};
    if (lane_ == 0) to.summaries[part_] = {top, total, best.sum, best.logit, best.id};
  }

  const Arguments& arguments_;
  const int row_;
  const int part_;
  const int lane_;
  const int first_;
  float values_[kPerLane] = {};
};

// Calls use(row, part) for this warp's share. Neighbouring parts go to different SMs.
template <class Use>
__device__ __forceinline__ void for_own_parts(const Thread& thread, Rows rows, int parts, Use use) {
  const int workers = static_cast<int>(gridDim.x);
  int part = thread.warp * workers + static_cast<int>(blockIdx.x);
#pragma unroll 1
  for (; rows != 0; rows &= rows - 1, part -= parts)
#pragma unroll 1
    for (; part < parts; part += kWarps * workers) use(first_of(rows), part);
}

template <class Kernel>
__device__ __forceinline__ void sum_up_logits(const Arguments& arguments, const Thread& thread, Rows rows) {
  for_own_parts(thread, rows, logit_parts(Kernel::kVocabulary),
                [&](int row, int part) { LogitPart<Kernel>(arguments, row, part, thread.lane).run(); });
}

}  // namespace onekernel::device
