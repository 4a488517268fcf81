// Runs single steps of a plan, in memory that someone else owns.
#pragma once

#include <exception>
#include <random>
#include <vector>

#include "cpu/team.h"
#include "ops/cpu/task_view.h"
#include "runtime/backend.h"

namespace onekernel::cpu {

// From one row of an activation to the next.
std::int64_t token_bytes(const Tensor& tensor);

class Executor {
 public:
  // Throws InternalError if the plan's workers would wait for ever, so no wait needs a time limit.
  Executor(const Plan& plan, std::byte* memory, Instructions instructions);

  // With a thread for each worker. `times`, if not null, has a place for each task.
  void run(const Tokens& tokens, Team& team, TaskTimes* times);
  // On this thread alone, in a random order, after filling the activations with NaN.
  void run_shuffled(const Tokens& tokens, std::mt19937_64& random, TaskTimes* times);

  // Fills every tensor that has this role with NaN.
  void poison(Role role);

 private:
  struct alignas(128) WorkerState {
    Scratch scratch;
    std::exception_ptr failure;
  };

  void run_worker(int worker, const Tokens& tokens, bool spins, TaskTimes* times);
  void run_task(int task, const Tokens& tokens, Scratch& scratch) const;

  const Plan& plan_;
  std::byte* memory_;
  std::vector<PreparedBody> bodies_;
  std::vector<BoundStage> stages_;
  std::vector<std::vector<int>> signals_;  // the events of each task
  std::vector<Counter> events_;
  std::vector<WorkerState> workers_;
  std::uint32_t steps_ = 0;  // that have counted events
};

}  // namespace onekernel::cpu
