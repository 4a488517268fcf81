// A plan's lists, in the form that the kernel reads.
#pragma once

#include <vector>

#include "device/arguments.h"
#include "plan/plan.h"

namespace onekernel::cuda {

struct Tables {
  std::vector<device::WorkerRecord> workers;
  std::vector<unsigned> tasks;  // records, worker by worker
  std::vector<device::LoadRecord> loads;
  std::vector<device::Link> links;
  int counters = device::kEventCounters;
};

// Words in a record, of a task or of a wide stage: enough for the stage with the most operands.
int record_words(const Program& program);
// Rows that a task's record takes.
int record_rows(const Program& program);

// The kernels never run at once, so they share a workspace, which follows the plan's memory.
std::int64_t workspace_offset(const Plan& plan);
// Where each stage's part of it begins in the step kernel, and then where the last one ends.
std::vector<std::int64_t> exchange_offsets(const Program& program);

// In the kernel whose steps have so many rows: kMaxWidth, or kBatchWidth for the plan's batch kernel.
std::int64_t offset_of(const Plan& plan, int rows, int tensor);
Tables make_tables(const Plan& plan, int rows);

}  // namespace onekernel::cuda
