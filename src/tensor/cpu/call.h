// Runs a tensor plan on threads.
#pragma once

#include <mutex>
#include <span>

#include "cpu/team.h"
#include "ops/cpu/scratch.h"
#include "tensor/cpu/custom_task.h"
#include "tensor/plan/plan.h"

namespace onekernel::tensor {

// A plan with what the workers look up in every call of it.
struct CpuPlan : Plan {
  CpuPlan(Plan plan);  // NOLINT(google-explicit-constructor): a plan that is called once needs no name

  std::vector<std::vector<int>> signals;  // for each task, the events that it is a producer of
};

// Workers that any number of plans share. Their calls take turns.
class CpuWorkers {
 public:
  explicit CpuWorkers(int count);

  [[nodiscard]] int size() const { return team_.size(); }

  // `arguments` has the address of each of the graph's. The plan must have no more workers than this.
  // Throws InputError if an index was out of range, or what `run_tile` threw: the results then mean nothing.
  void call(const CpuPlan& plan, std::span<void* const> arguments, const RunTile& run_tile = {});

 private:
  std::mutex turn_;
  cpu::Team team_;
  std::vector<cpu::Scratch> scratch_;
  cpu::Scratch workspace_;  // as large as the largest plan has needed
};

// The same on this thread alone, in a random order that only the events and each worker's own order
// restrict, over a poisoned workspace. It takes a GPU's plan too.
void call_shuffled(const Plan& plan, std::span<void* const> arguments, std::uint64_t seed,
                   const RunTile& run_tile = {});

}  // namespace onekernel::tensor
