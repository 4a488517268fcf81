// Runs single steps of a plan, in memory that someone else owns.
#pragma once

#include <chrono>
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
  // Each rank has one of `memories`, and waits for up to `link_delay` before it sends anything.
  Executor(const Plan& plan, std::vector<std::byte*> memories, Instructions instructions,
           std::chrono::nanoseconds link_delay = {});

  // With a thread for each worker of each rank. `times`, if not null, has a place for each task of the first
  // rank.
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

  struct Rank {
    std::byte* memory;
    std::vector<BoundStage> stages;
    std::vector<Counter> events;
  };

  [[nodiscard]] std::vector<BoundStage> bind_stages(int rank, std::byte* memory) const;
  void run_worker(int rank, int worker, const Tokens& tokens, bool spins, TaskTimes* times);
  void run_task(int rank, int task, const Tokens& tokens, Scratch& scratch) const;
  void send(int rank, const Task& task, int width) const;

  const Plan& plan_;
  std::chrono::nanoseconds link_delay_;
  std::vector<PreparedBody> bodies_;
  std::vector<Rank> ranks_;
  std::vector<std::vector<int>> signals_;  // the events of each task
  std::vector<WorkerState> workers_;       // of all ranks
  std::uint32_t steps_ = 0;                // that have counted events
};

}  // namespace onekernel::cpu
