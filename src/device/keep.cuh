// After a step with trees, all workers copy what is kept of its rows to their homes.
#pragma once

#include "device/math.cuh"
#include "device/shared.cuh"

namespace onekernel::device {

// For a whole warp, which has several of its reads in flight.
template <class From, class To>
__device__ __forceinline__ void copy_vectors(int count, int lane, From from, To to) {
  constexpr int kAtOnce = 8;
#pragma unroll 1
  for (int first = lane; first < count; first += kAtOnce * kLanes) {
    uint4 vectors[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      vectors[i] = load_relaxed_vector(from(min(first + i * kLanes, count - 1)));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      if (first + i * kLanes < count) *to(first + i * kLanes) = vectors[i];
  }
}

__device__ __forceinline__ void move_cached(const Arguments& arguments, int cache, int row, int lane) {
  const CacheRecord record = arguments.trees.caches[cache];
  auto* const data = reinterpret_cast<uint4*>(arguments.memory + 1LL * record.offset * kOffsetUnit);
  const auto at = [&](int place, int i) {
    const long long first = 1LL * (place / kPagePositions) * record.rows + i / record.row_vectors;
    return data + (first * kPagePositions + place % kPagePositions) * record.row_vectors +
           i % record.row_vectors;
  };
  copy_vectors(
      record.rows * record.row_vectors, lane,
      [&](int i) { return at(arguments.trees.spare_page * kPagePositions + row, i); },
      [&](int i) { return at(control().step.homes.place[row], i); });
}

template <int kRows>
__device__ __forceinline__ void carry_features(const Arguments& arguments, int model, int row, int place,
                                               int lane) {
  const Rowset& features = arguments.models[model].features;
  const int vectors = static_cast<int>(row_pitch(features.columns)) / 8;
  copy_vectors(
      vectors, lane, [&](int i) { return left_in<unsigned short>(features, model, kRows, row, 8 * i); },
      [&](int i) { return reinterpret_cast<uint4*>(arguments.trees.carried) + 1LL * place * vectors + i; });
}

// A draft's homes are known beforehand, so the last warps fill them while its logits are summed up.
template <class Kernel>
__device__ __forceinline__ void keep_draft_rows(const Arguments& arguments, const Thread& thread) {
  const Step& step = control().step;
  if (step.model != arguments.trees.rules.carrier + 1 || thread.warp != kWarps - 1) return;
#pragma unroll 1
  for (int row = static_cast<int>(gridDim.x - 1 - blockIdx.x); row < step.width;
       row += static_cast<int>(gridDim.x))
    carry_features<Kernel::kRows>(arguments, step.model, row,
                                  arguments.trees.spare_page * kPagePositions + row, thread.lane);
}

// This worker's share of the target's. Returns whether any worker has one. A warp takes one cache of a row,
// or its features.
template <class Kernel>
__device__ __forceinline__ bool keep_rows(const Arguments& arguments, const Thread& thread) {
  const Homes& homes = control().step.homes;
  if (homes.model > 0) return false;
  const Rows kept =
      rows_where<Kernel::kRows>(thread.lane, [&](int row) { return homes.place[row] != Homes::kNone; });
  // After a failure, they may be those of any step.
  if (kept == 0 || __any_sync(kAllLanes, control().given_up)) return kept != 0;
  const int workers = static_cast<int>(gridDim.x);
  const int carries = arguments.trees.carried != nullptr ? 1 : 0;
  int item = thread.warp * workers + static_cast<int>(blockIdx.x);
#pragma unroll 1
  for (Rows left = kept; left != 0; left &= left - 1) {
    const int row = first_of(left);
    const int items = carries + (homes.is_moved[row] ? arguments.trees.cache_count : 0);
#pragma unroll 1
    for (; item < items; item += kWarps * workers) {
      if (item >= carries) move_cached(arguments, item - carries, row, thread.lane);
      if constexpr (Kernel::kModels > 1)
        if (item < carries) carry_features<Kernel::kRows>(arguments, 0, row, homes.place[row], thread.lane);
    }
    item -= items;
  }
  return true;
}

}  // namespace onekernel::device
