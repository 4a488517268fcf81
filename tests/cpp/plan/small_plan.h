#pragma once

#include "compiler/compile.h"
#include "support/decoder.h"
#include "support/harness.h"

namespace onekernel::testing {

// A decoder for four SMs, whose first matmul has a task on each. Its logits and its int32 output are counted,
// and the rest is polled.
inline Plan small_plan() {
  return compile(decoder_graph({.vocabulary = 5000}), gpu_target(4), 2,
                 {.poll_limit_bytes = 1000, .free_members = 0});
}

}  // namespace onekernel::testing
