// Each thread takes two columns of one token at a time.
#pragma once

#include "device/task.cuh"

namespace onekernel::device {

struct Map {
  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& /*ring*/) {
    const int pairs = ceil_div(task.end - task.begin, 2);
    const int items = pairs * step_width();
#pragma unroll 1
    for (int first = task.thread.warp * kLanes; first < items; first += kTaskThreads) {
      const int item = min(first + task.thread.lane, items - 1);
      const int token = item / pairs;
      const int column = task.begin + 2 * (item - token * pairs);
      Site<Body::template Epilogue, 2> site[1];
      site[0].fetch(task.operands, token, column);
      settle(task.operands, site);
      if (item == 0) task.note_inputs_ready();
      if (first + task.thread.lane < items)
        task.store(token, column, site[0].evaluate(kValue, 0), site[0].evaluate(kValue, 1));
    }
  }
};

}  // namespace onekernel::device
