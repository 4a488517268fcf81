// What multi-step sampling asks of a row and its draft's, for all of a worker's task threads.
#pragma once

#include "device/logit_search.cuh"
#include "runtime/multi_step.h"

namespace onekernel::device {

template <class Kernel>
class WeightRows {
  static constexpr int kParts = logit_parts(Kernel::kVocabulary);
  using Search = LogitSearch<kParts>;

 public:
  // `search` is of the row's scaled logits.
  __device__ __forceinline__ WeightRows(const Arguments& arguments, const Thread& thread, int row,
                                        const Search& search, const Sampling& sampling)
      : thread_(thread),
        search_(search),
        target_(LogitRow::of<Kernel>(arguments, row, LogitRow::kScaled)),
        draft_(LogitRow::of<Kernel>(arguments, row, LogitRow::kDrafted)) {
    const Search drafted(thread, draft_);
    draft_top_ = drafted.top;
    find_floor(sampling);
    totals = {floor_ > minus_infinity() ? search.weight_from(floor_, 0) : search.total, drafted.total};
  }

  WeightPair totals;

  [[nodiscard]] __device__ WeightPair at(int id) const {
    return weights_of(target_.values[id], draft_.values[id]);
  }

  template <class Term>
  [[nodiscard]] __device__ __forceinline__ float sum(Term term) const {
    float own = 0;
    visit([&](int id, WeightPair weights) { own += term(id, weights); });
    return search_.across_block(Reduction::sum, own);
  }

  template <class Key>
  [[nodiscard]] __device__ __forceinline__ int best(Key key) const {
    Draw own;
    visit([&](int id, WeightPair weights) { own.offer({key(id, weights), 0, id}); });
    return search_.across_block(own).id;
  }

 private:
  // The least logit that the filters keep. For top-p, it halves the range of the floats that it may be.
  __device__ __forceinline__ void find_floor(const Sampling& sampling) {
    if (sampling.top_k > 0 && sampling.top_k < Kernel::kVocabulary)
      floor_ = search_.kth_largest(sampling.top_k);
    if (sampling.top_p < 1) {
      float limit = 0;
      unsigned low = rank_of(floor_);
#pragma unroll 1
      for (unsigned high = rank_of(search_.top); low < high;) {
        const unsigned middle = low + (high - low) / 2;
        const float weight = search_.weight_from(limit == 0 ? floor_ : value_of_rank(middle + 1), limit);
        if (limit == 0) {
          limit = fmaxf(sampling.top_p * weight, 1);
        } else if (weight < limit) {
          high = middle;
        } else {
          low = middle + 1;
        }
      }
      floor_ = value_of_rank(low);
    }
    floor_ = fmaxf(floor_, search_.top + logf(sampling.min_p));
  }

  [[nodiscard]] __device__ WeightPair weights_of(float target, float draft) const {
    return {target >= floor_ ? __expf(target - search_.top) : 0, __expf(draft - draft_top_)};
  }

  // It leaves out parts in which the target keeps nothing.
  template <class Use>
  __device__ __forceinline__ void visit(Use use) const {
#pragma unroll 1
    for (int first = thread_.warp; first < kParts; first += kTaskThreads) {
      const int own = first + thread_.lane * kWarps;
#pragma unroll 1
      for (unsigned left = __ballot_sync(kAllLanes, own < kParts && target_.summaries[own].top >= floor_);
           left != 0; left &= left - 1) {
        const int start = (first + lowest_bit(left) * kWarps) * kLogitPart + thread_.lane;
#pragma unroll
        for (int i = 0; i < kLogitPart; i += kLanes) use(start + i, at(start + i));
      }
    }
  }

  const Thread& thread_;
  const Search& search_;
  const LogitRow target_;
  const LogitRow draft_;
  float draft_top_;
  float floor_ = minus_infinity();
};

}  // namespace onekernel::device
