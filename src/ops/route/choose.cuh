// One warp makes one token's route. Each kernel gives it the same bits.
#pragma once

#include "device/formula.cuh"

namespace onekernel::device {

// Calls store(column, value) in the lane that has it.
template <template <int> class Generated, int kChosen, bool kNormalises, class Operands, class Store>
__device__ __forceinline__ void choose_experts(const Operands& operands, int token, int lane, Store store) {
  using Formula = Generated<1>;
  constexpr int kSites = ceil_div(Formula::kColumns, kLanes);
  const auto exists = [&](int site) { return site * kLanes + lane < Formula::kColumns; };
  Site<Generated, 1> sites[kSites];
#pragma unroll
  for (int i = 0; i < kSites; ++i) sites[i].fetch(operands, token, i * kLanes + lane);
  settle(operands, sites);

  float stats[kMaxStats] = {};
#pragma unroll
  for (int stat = 0; stat < Formula::kStats; ++stat) {
    float total = identity(Formula::reduction(stat));
#pragma unroll
    for (int i = 0; i < kSites; ++i)
      if (exists(i)) total = combine(Formula::reduction(stat), total, sites[i].evaluate(stat, 0, stats));
    stats[stat] = across_lanes(Formula::reduction(stat), total);
  }

  // 0 is below the rank of every float, and stands for one that has been taken.
  unsigned ranks[kSites];
#pragma unroll
  for (int i = 0; i < kSites; ++i) ranks[i] = exists(i) ? rank_of(sites[i].evaluate(kValue, 0, stats)) : 0;
  int own_expert = 0;
  float own_score = 0;
  float total = 0;
#pragma unroll 1
  for (int choice = 0; choice < kChosen; ++choice) {
    Best best;
#pragma unroll
    for (int i = 0; i < kSites; ++i)
      if (ranks[i] > best.rank) best = {ranks[i], i * kLanes + lane};
    best = best.across_lanes();
#pragma unroll
    for (int i = 0; i < kSites; ++i)
      if (i * kLanes + lane == best.column) ranks[i] = 0;
    total += best.value();
    if (lane != choice) continue;
    own_expert = best.column;
    own_score = best.value();
  }
  if (lane >= kChosen) return;
  store(lane, static_cast<float>(own_expert));
  store(kChosen + lane, kNormalises ? own_score / total : own_score);
}

}  // namespace onekernel::device
