// What every operator tells the compiler about itself. An operator is a struct with these members:
//
//   Tiling tiling() const;                    how its output columns may be cut into tasks
//   Footprint footprint(Interval) const;      what the task for those columns touches
//   int scratch_bytes() const;                the shared memory that its GPU task needs
//   std::int64_t exchange_bytes() const;      optional: for each row, in which teams hand on partial results
//   std::string device_type() const;          its GPU task: a type from ops/NAME/gpu.cuh
//   void run(const cpu::TaskView&) const;     its CPU task, in ops/NAME/cpu.cpp
//
// No operator states a dependency: the compiler derives them from the footprints.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/formula.h"
#include "ir/index_map.h"

namespace onekernel {

namespace cpu {
class TaskView;
}

struct Tiling {
  std::int64_t unit = 1;         // tasks begin at multiples of this many output columns
  std::int64_t least_units = 1;  // a smaller task is not worth a worker of its own
  // If not 0, a GPU's tasks begin at multiples of this instead, and the workers that are left over join them
  // in teams.
  std::int64_t team_unit = 0;
  // More would seldom find work, and each is a task that the others wait for.
  int most_members = 32;
  // Instead, on any target, all workers are one team in which worker m is member m.
  bool takes_all_workers = false;
};

struct Footprint {
  std::vector<Interval> inputs;  // the columns of each prologue that the task evaluates
  Interval cache_read;           // cache columns that it reads, at the positions of earlier steps
  Interval cache_written;        // cache columns that it writes, at this step's positions
};

}  // namespace onekernel
