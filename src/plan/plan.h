// The plan: all that a back end needs to run steps of 1 to kMaxWidth tokens. It is plain data.
//
// All workers of all ranks meet between steps, which orders everything in one step before everything in the
// next.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/program.h"
#include "plan/batch_plan.h"
#include "plan/shards.h"
#include "plan/target.h"
#include "plan/task_graph.h"
#include "plan/wide_plan.h"
#include "runtime/tree_rules.h"

namespace onekernel {

// Where a tensor lies in the plan's one allocation.
struct Buffer {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  // A polled activation has a twin, Layout::twin_distance further on. Steps use the two in turn, and a
  // writer marks its region of the other as not yet written.
  bool polled = false;
};

// Weights come first, then caches, then activations.
struct Layout {
  std::vector<Buffer> buffers;     // for each tensor
  std::int64_t pages = 0;          // in each cache
  std::int64_t spare_pages = 0;    // after those
  std::int64_t polled_offset = 0;  // the polled buffers, then their twins, end the allocation
  std::int64_t twin_distance = 0;
  std::int64_t bytes = 0;
};

struct Plan : TaskGraph {
  Target target;
  Program program;
  Layout layout;
  Shards shards;
  int ring_slots = 0;
  int slot_bytes = kSlotBytes;
  int scout_slots = 0;       // past a full ring, that a worker asks L2 for
  int scratch_bytes = 0;     // of shared memory, beside the ring
  bool has_routes = false;   // in any model of the kernel
  bool has_formats = false;  // likewise: matrices that are not plain
  WidePlan wide;             // without stages, prompts go through the steps
  BatchPlan batch;           // without a ring, sequences take turns at the steps

  // With trees, a step is the target's or a draft's. Each draft is a plan with memory of its own, but the
  // same workers, ring and page numbers. A draft is not divided among ranks.
  std::optional<TreeRules> trees;
  std::vector<Plan> drafts;
  std::vector<std::int32_t> token_ids;  // in a draft: as Draft has them

  [[nodiscard]] int shared_bytes() const { return kControlBytes + scratch_bytes + ring_slots * slot_bytes; }
  [[nodiscard]] int models() const { return 1 + static_cast<int>(drafts.size()); }
  [[nodiscard]] const Plan& model(int index) const { return index == 0 ? *this : drafts[index - 1]; }
};

// Such as `task 17 (layers.0.attention, columns 128-256)`.
std::string describe_task(const Plan& plan, int task);

// The tasks, the events, each worker's lists and the layout.
std::string to_string(const Plan& plan);

// Where the weights of its layout end.
std::int64_t weight_bytes(const Plan& plan);

// These include the drafts': all memory, and the pages that sequences can get.
std::int64_t memory_bytes(const Plan& plan);
std::int64_t cache_bytes(const Plan& plan);

// The weights and cache that one step of one token at `position` needs, unpadded and each counted once.
std::int64_t bytes_per_step(const Program& program, std::int64_t position);
// The weights alone, since before position 0 there is no cache.
inline std::int64_t weight_bytes_per_step(const Program& program) { return bytes_per_step(program, -1); }

}  // namespace onekernel
