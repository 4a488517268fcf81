// One warp evaluates one head of one token's query, key or value, stats and all.
#pragma once

#include "device/formula.cuh"

namespace onekernel::device {

template <template <int> class Generated, class T, int kSize>
class HeadRow {
  using Formula = Generated<4>;
  static constexpr int kSites = ceil_div(kSize, 4 * kLanes);

 public:
  template <class Operands>
  __device__ void fetch(const Operands& operands, int token, int head, int lane) {
#pragma unroll
    for (int i = 0; i < kSites; ++i)
      sites_[i].fetch(operands, token, head * kSize + min(column(i, lane), kSize - 4));
  }

  // Whether this lane has all that it fetched. If not, it asks again.
  template <class Operands>
  __device__ bool has_come(const Operands& operands) {
    bool missing = false;
#pragma unroll
    for (auto& site : sites_) {
      missing |= site.missing();
      site.refetch(operands);
    }
    return !missing;
  }

  // Once all has come: calls use(index, words) for each four of the first kPadded columns, which are zero
  // past the head.
  template <int kPadded, class Use>
  __device__ __forceinline__ void finish(int lane, Use use) {
    static_assert(kPadded <= kSites * 4 * kLanes);
    float stats[kMaxStats] = {};
#pragma unroll
    for (int stat = 0; stat < Formula::kStats; ++stat) {
      float total = identity(Formula::reduction(stat));
#pragma unroll
      for (int i = 0; i < kSites * 4; ++i)
        if (column(i / 4, lane) < kSize)
          total = combine(Formula::reduction(stat), total, sites_[i / 4].evaluate(stat, i % 4, stats));
      stats[stat] = across_lanes(Formula::reduction(stat), total);
    }
#pragma unroll
    for (int i = 0; i < kSites; ++i) {
      const int first = column(i, lane);
      if (first >= kPadded) break;
      const auto value = [&](int of) { return sites_[i].evaluate(kValue, of, stats); };
      use(first / 4,
          first < kSize ? uint2{T::word(value(0), value(1)), T::word(value(2), value(3))} : uint2{});
    }
  }

 private:
  __device__ static int column(int site, int lane) { return (site * kLanes + lane) * 4; }

  Site<Generated, 4> sites_[kSites];
};

}  // namespace onekernel::device
