// The short runs that check, trace and time a candidate. Each needs a new back end whose KV cache is zeros.
// A step's time does not depend on what that holds, so a sequence can begin anywhere without a prompt.
#pragma once

#include <vector>

#include "runtime/backend.h"

namespace onekernel {

struct Decoding {
  int sequences = 1;
  int position = 0;  // of each one's first token
  int steps = 2;     // of which the first is not timed

  [[nodiscard]] int pages_each() const {
    return static_cast<int>(ceil_div(position + steps, kPagePositions));
  }
};

struct Decoded {
  double step_seconds = 0;               // the median
  std::vector<std::vector<int>> tokens;  // of each sequence
};

Decoded decode(Backend& backend, const Decoding& decoding, int vocabulary);

// The logits of steps of several widths from position 0 on, and then of one at `far`, which lies beyond
// them.
std::vector<float> probe_logits(Backend& backend, const Plan& plan, int far);

// Of several steps at that position, the one that took the median time.
std::vector<TaskTimes> trace_step(Backend& backend, int position, int vocabulary);

}  // namespace onekernel
