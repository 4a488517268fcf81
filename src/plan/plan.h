// The plan: all that a back end needs to run steps of 1 to kMaxWidth tokens. It is plain data.
//
// A worker runs its tasks in order, each once its events have happened. All workers meet between steps,
// which orders everything in one step before everything in the next.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/program.h"
#include "plan/target.h"

namespace onekernel {

// Columns of an activation or a cache, in the rows of this step's tokens. Weights never change, so they
// have no regions.
struct Region {
  int tensor = 0;
  Interval columns;
  // Instead, the cache rows of earlier steps. They are reached through the page table, and are apart from
  // this step's rows as long as no page is in a table twice, which the engine checks.
  bool earlier_steps = false;
};

struct Task {
  int stage = 0;
  Interval columns;  // of the stage's output
  std::vector<Region> reads;
  std::vector<Region> writes;
  std::vector<int> waits;  // events
};

enum class HandOff : std::uint8_t {
  // Consumers reread the data until its "not yet written" mark is gone. That orders the tasks, but makes
  // nothing visible except the polled data itself.
  polled,
  // Producers release a counter and consumers acquire it, which makes every earlier write visible.
  counted,
};

// It has happened when all its producers have finished.
struct Event {
  HandOff hand_off = HandOff::counted;
  std::vector<int> producers;  // tasks
};

// The weights that the feeder brings into the ring for one task: whole tiles of the stage's matrix. They
// come a group of kGroupTiles at a time, and within a group one slot's worth of each tile in turn.
struct Load {
  int task = 0;
  std::int64_t offset = 0;  // bytes into the matrix
  std::int64_t tiles = 0;
  std::int64_t tile_bytes = 0;
  int queue_depth = 1;  // copies in flight
};

struct Worker {
  std::vector<int> tasks;
  std::vector<Load> loads;  // in the order of their tasks; none without a ring
};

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
  std::int64_t polled_offset = 0;  // the polled buffers, then their twins, end the allocation
  std::int64_t twin_distance = 0;
  std::int64_t bytes = 0;
};

struct Plan {
  Target target;
  Program program;
  std::vector<Task> tasks;  // stage by stage, and by column within a stage
  std::vector<Event> events;
  std::vector<Worker> workers;
  Layout layout;
  int ring_slots = 0;
  int scratch_bytes = 0;          // of shared memory, beside the ring
  std::int64_t dependencies = 0;  // pairs of tasks whose regions overlap, before events were fused
};

// Such as `task 17 (layers.0.attention, columns 128-256)`.
std::string describe_task(const Plan& plan, int task);

// The tasks, the events, each worker's lists and the layout.
std::string to_string(const Plan& plan);

// The weights and cache that one step of one token at `position` needs, unpadded and each counted once.
std::int64_t bytes_per_step(const Program& program, std::int64_t position);

}  // namespace onekernel
