// The part of verifying that every kind of plan shares: who runs what, and what is sure to come before it.
#pragma once

#include <functional>
#include <vector>

#include "plan/task_graph.h"

namespace onekernel {

// Where a task runs: `rank` tasks come before it on its worker.
struct Place {
  int worker = -1;
  int rank = 0;
};

// Two vector clocks. Each says how many of each worker's tasks are behind some point of the run.
struct Past {
  std::vector<int> finished;  // through any hand-off
  std::vector<int> visible;   // through counted ones alone, so that all their writes can be read
};

// Refuses events and tasks that do not exist, and a task that is not on exactly one of `most_workers`.
std::vector<Place> find_places(const TaskGraph& graph, int most_workers, const DescribeTask& describe);

// Plays the tasks in one legal order, and refuses waits that cycle. `check` gets each task as it starts. The
// clocks hold only what every legal order guarantees, so a read that passes is safe in all of them.
void rehearse(const TaskGraph& graph, const std::vector<Place>& places, const DescribeTask& describe,
              const std::function<void(int task, const Past& past)>& check);

}  // namespace onekernel
