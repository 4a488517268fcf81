// A plan's lists, in the form that the kernel reads.
#pragma once

#include <vector>

#include "cuda/memory_map.h"
#include "device/arguments.h"
#include "plan/plan.h"

namespace onekernel::cuda {

struct Tables {
  std::vector<device::WorkerRecord> workers;
  std::vector<unsigned> tasks;  // records, worker by worker
  std::vector<device::LoadRecord> loads;
  std::vector<device::Link> links;
  std::vector<device::CacheRecord> caches;
  int counters = device::kEventCounters;
};

// Words in a record, of a task or of a wide stage: enough for the stage with the most operands.
int record_words(const Program& program);
// Rows that a task's record takes.
int record_rows(const Plan& plan);

// For the kernel whose steps have so many rows. Each model's tasks and bodies are numbered after the last
// one's.
Tables make_tables(const Plan& plan, const MemoryMap& map, int rows);

// That either kernel's tables have.
int most_counters(const Plan& plan);

}  // namespace onekernel::cuda
