// The orders in which one thread may run a step's tasks.
#pragma once

#include <random>
#include <vector>

#include "plan/task_graph.h"

namespace onekernel::cpu {

// For each task, the events that it is a producer of.
std::vector<std::vector<int>> events_by_producer(const TaskGraph& plan);

// A random order that only the events and each worker's own order restrict. Throws an InternalError that
// names a task whose wait can never end, if there is one.
std::vector<int> random_order(const TaskGraph& plan, const DescribeTask& describe, std::mt19937_64& random);

}  // namespace onekernel::cpu
