// The batch plan: how a GPU runs steps of up to kBatchWidth tokens. It has the plan's tasks, workers and
// loads. But each stage waits for the whole of the one before, so nothing is polled and all stages share
// their scratch memory.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/program.h"
#include "plan/task_graph.h"

namespace onekernel {

// Offsets are into a workspace of its own, which begins with the teams' exchange.
struct BatchPlan {
  int ring_slots = 0;
  int queue_depth = 3;  // of each feeder, while the tasks wait for it
  int scratch_bytes = 0;
  std::int64_t staged_offset = 0;     // of a matmul's input, and then its stats
  std::vector<std::int64_t> offsets;  // for each activation
  std::int64_t bytes = 0;

  [[nodiscard]] bool exists() const { return ring_slots > 0; }
  [[nodiscard]] int shared_bytes() const {
    return kControlBytes + scratch_bytes + ring_slots * kBatchSlotBytes + kInputBarrierBytes;
  }
};

// The operand that is a matmul's input as it stands, so that nothing has to be staged.
std::optional<int> plain_input(const Body& body);

// Throws an InternalError unless the order of the stages is enough for every read and every meeting, and no
// memory overlaps.
void verify(const BatchPlan& batch, const Program& program, const TaskGraph& graph);

}  // namespace onekernel
