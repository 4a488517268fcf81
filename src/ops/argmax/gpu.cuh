// Each warp takes one part of one token at a time, or merges the parts of one token.
#pragma once

#include "device/task.cuh"

namespace onekernel::device {

struct ArgmaxParts {
  static constexpr int kPerLane = 4;
  static constexpr int kRounds = kArgmaxPart / (kLanes * kPerLane);

  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    using Input = Site<Body::template Prologue0, kPerLane>;
    const int parts = (task.end - task.begin) / 2;
#pragma unroll 1
    for (int item = task.thread.warp; item < parts * step_width(); item += kWarps) {
      const int token = item / parts;
      const int part = task.begin / 2 + item - token * parts;
      const auto column = [&](int round) {
        return part * kArgmaxPart + (round * kLanes + task.thread.lane) * kPerLane;
      };
      Input sites[kRounds];
#pragma unroll
      for (int round = 0; round < kRounds; ++round) sites[round].fetch(task.operands, token, column(round));
      settle(task.operands, sites);
      if (item == 0) task.note_inputs_ready();
      Best best;
#pragma unroll
      for (int i = 0; i < kRounds * kPerLane; ++i)
        if (const int at = column(i / kPerLane) + i % kPerLane; at < Input::Formula::kColumns)
          best.offer(sites[i / kPerLane].evaluate(kValue, i % kPerLane), at);
      best = best.across_lanes();
      if (task.thread.lane == 0) task.store(token, 2 * part, best.value(), static_cast<float>(best.column));
    }
  }
};

struct ArgmaxMerge {
  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    using Input = Site<Body::template Prologue0, 2>;
    constexpr int kParts = Input::Formula::kColumns / 2;
    // All the parts of a usual vocabulary are fetched at once.
    constexpr int kRounds = lesser(ceil_div(kParts, kLanes), 16);
#pragma unroll 1
    for (int token = task.thread.warp; token < step_width(); token += kWarps) {
      Best best;
#pragma unroll 1
      for (int first = 0; first < kParts; first += kRounds * kLanes) {
        // Past the end a site repeats the last part, which cannot beat itself.
        Input sites[kRounds];
#pragma unroll
        for (int round = 0; round < kRounds; ++round)
          sites[round].fetch(task.operands, token, 2 * (first + round * kLanes + task.thread.lane));
        settle(task.operands, sites);
#pragma unroll
        for (const Input& site : sites)
          best.offer(site.evaluate(kValue, 0), static_cast<int>(site.evaluate(kValue, 1)));
      }
      if (token == 0) task.note_inputs_ready();
      best = best.across_lanes();
      if (task.thread.lane == 0) task.store(token, 0, static_cast<float>(best.column));
    }
  }
};

}  // namespace onekernel::device
