// The passes from a tensor graph to a plan. Each fills in its part of the plan from the parts before it.
#pragma once

#include "tensor/compiler/speeds.h"
#include "tensor/ir/graph.h"
#include "tensor/plan/plan.h"

namespace onekernel::tensor {

// Makes a stage for each value that is stored, and one for each result that has to be copied.
Program fuse(const Graph& graph, const Speeds& speeds);

// Places the tensors between stages in the workspace.
void lay_out(Plan& plan, const Tuning& tuning);

// Cuts each stage into at most one task a worker, and works out the regions of each.
void tile(Plan& plan, const Speeds& speeds);

// Makes a task wait for the earlier ones that write what it touches, or read what it writes.
void derive_events(Plan& plan);

// Gives each task to a worker, so that stages that do not wait for each other run side by side. A
// task then no longer waits for those that come before it on its own worker.
void schedule(Plan& plan, const Speeds& speeds);

// For so many rows and columns of a body, in the unit of Speeds.
double work_of(const Body& body, std::int64_t rows, std::int64_t columns);

}  // namespace onekernel::tensor
