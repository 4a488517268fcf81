// The wide plan: how a GPU takes a long chunk of a prompt through the stages that fill the KV cache. All
// workers take part in each stage and meet after it, so it has no tasks or events. Its weights and caches are
// the plan's.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/program.h"

namespace onekernel {

struct WideStage {
  int stage = 0;
  bool only_cache = false;  // nothing here reads its output
};

// Offsets are into a workspace of its own, in which an activation's memory is reused once it has been read.
struct WidePlan {
  int rows = 0;  // the most tokens in a chunk
  std::vector<WideStage> stages;
  std::vector<std::int64_t> offsets;  // for each tensor that those write
  std::int64_t stats_offset = 0;
  std::int64_t staged_offset = 0;  // of a matmul's input or attention's queries, which end the workspace
  std::int64_t bytes = 0;
};

// Throws an InternalError unless every cache is written, each read finds what was written for it, and no two
// tensors that are in use overlap.
void verify(const WidePlan& wide, const Program& program);

}  // namespace onekernel
