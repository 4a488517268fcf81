// Tasks, the events that order them, and the workers that run them: what every kind of plan has.
//
// A worker runs its tasks in order, each once its events have happened.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ir/index_map.h"

namespace onekernel {

// Far more than any memory, and far enough from overflow that sums of such sizes stay exact.
constexpr std::int64_t kMaxPlanBytes = std::int64_t{1} << 56;

// Columns of an activation or a cache, in the rows of this step's tokens. Weights never change, so they
// have no regions.
struct Region {
  int tensor = 0;
  Interval columns;
  // Instead, the cache rows of earlier steps. They are reached through the page table, and are apart from
  // this step's rows as long as no page is in a table twice, which the engine checks.
  bool earlier_steps = false;
};

// The tasks of a team have the same columns and regions. They divide the work only when they see the step,
// and may wait for each other.
struct Membership {
  int member = 0;
  int members = 1;
};

struct Task {
  int stage = 0;
  Interval columns;  // of the stage's output
  std::vector<Region> reads;
  std::vector<Region> writes;
  std::vector<int> waits;  // events
  Interval rows;           // in the plan of a tensor graph
  Membership team;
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
  bool spans_ranks = false;    // those tasks on every rank, and not only on the one that waits
};

// The weights that the feeder brings into the ring for one task: whole tiles of the stage's matrix. They
// come a group of kGroupTiles at a time, and within a group the same columns of each tile in turn.
struct Load {
  int task = 0;
  std::int64_t offset = 0;  // bytes into the matrix
  std::int64_t tiles = 0;
  std::int64_t tile_bytes = 0;  // without the padding up to tile_pitch()
  int queue_depth = 1;          // copies in flight while the task waits for them
  // Instead, `tiles` are those of one expert, and the feeder brings the worker's share of the chosen ones. It
  // learns which those are from this task if it opens a route, and else has them from an earlier one.
  bool is_routed = false;
  bool opens_route = false;
};

struct Worker {
  std::vector<int> tasks;
  std::vector<Load> loads;  // in the order of their tasks; none without a ring
};

struct TaskGraph {
  std::vector<Task> tasks;  // stage by stage, and by column within a stage
  std::vector<Event> events;
  std::vector<Worker> workers;
  std::int64_t dependencies = 0;  // pairs of tasks whose regions overlap, before events were fused
};

// Names a task in a message.
using DescribeTask = std::function<std::string(int task)>;

// Each kind of plan has its own describe_task.
template <class AnyPlan>
DescribeTask describer_of(const AnyPlan& plan) {
  return [&plan](int task) { return describe_task(plan, task); };
}

// The tasks, the events and each worker's lists.
std::string to_string(const TaskGraph& graph, const DescribeTask& describe);

}  // namespace onekernel
