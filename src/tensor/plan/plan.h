// The plan of a tensor graph: all that a back end needs to run one call. It is plain data.
//
// A task has the `columns` of its stage in some `rows`, which count through the batches: row r of batch b is
// b * extents[row] + r. They lie within one batch, or are whole batches. A region is the span of a tensor's
// elements that holds all that the task touches. Every hand-off is counted, and there are no loads.
#pragma once

#include <string>
#include <vector>

#include "plan/target.h"
#include "plan/task_graph.h"
#include "tensor/ir/program.h"

namespace onekernel::tensor {

constexpr std::int64_t kWorkspaceAlignment = 256;

struct Plan : TaskGraph {
  Target target;
  Program program;
  // For each tensor that is no argument, where it lies in the workspace. Later ones may reuse the memory.
  std::vector<std::int64_t> offsets;
  std::int64_t workspace_bytes = 0;
};

// The steps of each loop that a task takes.
PerLoop<Interval> box_of(const Body& body, const Task& task);
PerLoop<Interval> box_of(const Plan& plan, const Task& task);

// Such as `task 17 (softmax, rows 0-8, columns 0-256)`.
std::string describe_task(const Plan& plan, int task);

// The one line for a call in which a Checked term of this stage was out of bounds.
std::string describe_fault(const Plan& plan, int stage);

// The tasks, the events, each worker's list and the workspace.
std::string to_string(const Plan& plan);

}  // namespace onekernel::tensor
