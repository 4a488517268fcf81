// Each thread takes two columns of one token at a time.
#pragma once

#include "device/task.cuh"

namespace onekernel::device {

// Stores what the sites from settled(token, column) give for two columns. All lanes of a warp call that.
template <class Body, class Settled>
__device__ __forceinline__ void store_pairs(const Task<Body>& task, Settled settled) {
  const int pairs = ceil_div(task.end - task.begin, 2);
  const int items = pairs * step_width();
#pragma unroll 1
  for (int first = task.thread.warp * kLanes; first < items; first += kTaskThreads) {
    const int item = min(first + task.thread.lane, items - 1);
    const int token = item / pairs;
    const int column = task.begin + 2 * (item - token * pairs);
    const auto pair = settled(token, column);
    if (item == 0) task.note_inputs_ready();
    if (first + task.thread.lane < items)
      task.store(token, column, pair.evaluate(kValue, 0), pair.evaluate(kValue, 1));
  }
}

struct Map {
  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    store_pairs(task, [&](int token, int column) {
      Site<Body::template Epilogue, 2> site[1];
      site[0].fetch(task.operands, token, column);
      settle(task.operands, site);
      return site[0];
    });
  }
};

}  // namespace onekernel::device
