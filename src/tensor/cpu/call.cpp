#include "tensor/cpu/call.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>

#include "base/check.h"
#include "base/util.h"
#include "cpu/order.h"
#include "tensor/cpu/task.h"
#include "tensor/plan/arguments.h"

namespace onekernel::tensor {
namespace {

std::vector<void*> find_tensors(const Plan& plan, std::span<void* const> arguments, std::byte* workspace) {
  const Program& program = plan.program;
  check_arguments(program, arguments);
  std::vector<void*> tensors(arguments.begin(), arguments.end());
  for (int i = program.arguments; i < count_of(program.tensors); ++i)
    tensors.push_back(workspace + plan.offsets[i]);
  return tensors;
}

// Throws InputError for a fault.
void run(const Plan& plan, int index, const std::vector<void*>& tensors, cpu::Scratch& scratch,
         const RunTile& run_tile) {
  const Task& task = plan.tasks[index];
  const Stage& stage = plan.program.stages[task.stage];
  std::vector<const void*> operands(stage.operands.size());
  std::ranges::transform(stage.operands, operands.begin(), [&](int tensor) { return tensors[tensor]; });
  const Body& body = plan.program.bodies[stage.body];
  if (body.custom) return run_custom_task(body, task.rows, operands, tensors[stage.output], run_tile);
  if (!run_task(body, box_of(plan, task), operands, tensors[stage.output], scratch))
    throw InputError(describe_fault(plan, task.stage));
}

}  // namespace

CpuPlan::CpuPlan(Plan plan) : Plan(std::move(plan)), signals(cpu::events_by_producer(*this)) {}

CpuWorkers::CpuWorkers(int count) : team_(std::max(count, 1)), scratch_(team_.size()) {}

void CpuWorkers::call(const CpuPlan& plan, std::span<void* const> arguments, const RunTile& run_tile) {
  require(count_of(plan.workers) <= size(), "the plan has {} workers, and there are {}", plan.workers.size(),
          size());
  const std::scoped_lock turn(turn_);
  workspace_.release();
  std::byte* workspace = nullptr;
  try {
    workspace = workspace_.take<std::byte>(plan.workspace_bytes);
  } catch (const std::bad_alloc&) {
    fail<InputError>("too little memory: the call needs {} bytes beside its arguments", plan.workspace_bytes);
  }
  const std::vector<void*> tensors = find_tensors(plan, arguments, workspace);
  if (plan.workers.size() == 1)
    for (const int task : plan.workers[0].tasks) run(plan, task, tensors, scratch_[0], run_tile);
  if (plan.workers.size() <= 1) return;

  std::vector<cpu::Counter> events(plan.events.size());
  // A task that fails still signals, so that the call ends. The earliest failure is the cause of the others,
  // so no task after one is run: a user's code would be given garbage.
  std::vector<std::exception_ptr> failures(plan.tasks.size());
  std::atomic<int> first_failed = count_of(plan.tasks);
  const auto goal = [&](int event) {
    return static_cast<std::uint32_t>(plan.events[event].producers.size());
  };
  team_.run([&](int worker) {
    if (worker >= count_of(plan.workers)) return;
    for (const int task : plan.workers[worker].tasks) {
      for (const int event : plan.tasks[task].waits) events[event].wait(goal(event), team_.spins());
      try {
        if (task < first_failed) run(plan, task, tensors, scratch_[worker], run_tile);
      } catch (...) {
        failures[task] = std::current_exception();
        for (int seen = first_failed; task < seen;) first_failed.compare_exchange_weak(seen, task);
      }
      for (const int event : plan.signals[task]) events[event].arrive(goal(event));
    }
  });
  for (const std::exception_ptr& failure : failures)
    if (failure) std::rethrow_exception(failure);
}

void call_shuffled(const Plan& plan, std::span<void* const> arguments, std::uint64_t seed,
                   const RunTile& run_tile) {
  std::vector<std::byte> workspace(plan.workspace_bytes, std::byte{0xFF});
  const std::vector<void*> tensors = find_tensors(plan, arguments, workspace.data());
  std::mt19937_64 random(seed);
  cpu::Scratch scratch;
  for (const int task : cpu::random_order(plan, describer_of(plan), random))
    run(plan, task, tensors, scratch, run_tile);
}

}  // namespace onekernel::tensor
