// Each warp takes one output column of one token at a time.
#pragma once

#include "device/task.cuh"

namespace onekernel::device {

template <Reduction kReduction, int kSpan>
struct Reduce {
  static constexpr int kPerLane = kSpan % 4 == 0 ? 4 : 1;
  // What a lane holds of a row at once. Each such batch costs a trip to L2, and a larger one takes registers.
  static constexpr int kFetchedBytes = 512;

  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    using Input = Site<Body::template Prologue0, kPerLane>;
    constexpr int kRounds = ceil_div(kSpan, kLanes * kPerLane);
    constexpr int kSites = lesser(kRounds, ceil_div(kFetchedBytes, sizeof(Input)));
    const int columns = task.end - task.begin;
    if constexpr (Body::kMembers > 1) task.note_inputs_ready();  // in case it gets no token
#pragma unroll 1
    for (int item = task.thread.warp;; item += kWarps) {
      const int token = item / columns * Body::kMembers + task.member;
      if (token >= step_width()) break;
      const int column = task.begin + item % columns;
      float total = identity(kReduction);
#pragma unroll 1
      for (int first = 0; first < kRounds; first += kSites) {
        const auto along = [&](int site) { return ((first + site) * kLanes + task.thread.lane) * kPerLane; };
        Input sites[kSites];
#pragma unroll
        for (int i = 0; i < kSites; ++i)
          sites[i].fetch(task.operands, token, column * kSpan + min(along(i), kSpan - kPerLane));
        settle(task.operands, sites);
#pragma unroll
        for (int i = 0; i < kSites * kPerLane; ++i)
          if (along(i / kPerLane) < kSpan)
            total = combine(kReduction, total, sites[i / kPerLane].evaluate(kValue, i % kPerLane));
      }
      total = across_lanes(kReduction, total);
      if (item == 0) task.note_inputs_ready();
      if (task.thread.lane == 0) task.store(token, column, total);
    }
  }
};

}  // namespace onekernel::device
