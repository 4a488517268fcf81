#include "cpu/executor.h"

#include <chrono>
#include <cstring>
#include <utility>

#include "cpu/order.h"

namespace onekernel::cpu {
namespace {

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

std::int64_t token_bytes(const Tensor& tensor) { return row_pitch(tensor.columns) * size_of(tensor.dtype); }

Executor::Executor(const Plan& plan, std::byte* memory, Instructions instructions)
    : plan_(plan),
      memory_(memory),
      signals_(events_by_producer(plan)),
      events_(plan.events.size()),
      workers_(plan.workers.size()) {
  std::mt19937_64 any;  // if one order gets to the end, they all do
  random_order(plan, describer_of(plan), any);

  const Program& program = plan.program;
  const auto address = [&](int tensor) {
    return tensor < 0 ? nullptr : memory + plan.layout.buffers[tensor].offset;
  };
  for (const Body& body : program.bodies) bodies_.emplace_back(body, instructions);
  for (const Stage& stage : program.stages) {
    BoundStage bound{.prepared = &bodies_[stage.body],
                     .output = address(stage.output),
                     .output_token_bytes = token_bytes(program.tensors[stage.output]),
                     .matrix = address(stage.matrix),
                     .cache = address(stage.cache)};
    for (const int operand : stage.operands) {
      const Tensor& tensor = program.tensors[operand];
      bound.operands.push_back({address(operand), tensor.dtype, tensor.columns,
                                tensor.role == Role::activation ? token_bytes(tensor) : 0});
    }
    stages_.push_back(std::move(bound));
  }
}

void Executor::run(const Tokens& tokens, Team& team, TaskTimes* times) {
  const std::function<void(int)> job = [&](int worker) { run_worker(worker, tokens, team.spins(), times); };
  ++steps_;
  team.run(job);
  std::exception_ptr failure;
  for (WorkerState& worker : workers_)
    if (worker.failure) failure = std::exchange(worker.failure, nullptr);
  if (failure) std::rethrow_exception(failure);
}

void Executor::run_worker(int worker, const Tokens& tokens, bool spins, TaskTimes* times) {
  WorkerState& state = workers_[worker];
  const auto goal = [&](int event) {
    return steps_ * static_cast<std::uint32_t>(plan_.events[event].producers.size());
  };
  for (const int task : plan_.workers[worker].tasks) {
    if (times != nullptr) times[task].started = now();
    for (const int event : plan_.tasks[task].waits) events_[event].wait(goal(event), spins);
    if (times != nullptr) times[task].inputs_ready = now();
    // A task that fails still signals, so that the step ends and the counters stay true.
    try {
      run_task(task, tokens, state.scratch);
    } catch (...) {
      state.failure = std::current_exception();
    }
    if (times != nullptr) times[task].finished = now();
    for (const int event : signals_[task]) events_[event].arrive(goal(event));
  }
}

void Executor::run_shuffled(const Tokens& tokens, std::mt19937_64& random, TaskTimes* times) {
  poison(Role::activation);
  for (const int task : random_order(plan_, describer_of(plan_), random)) {
    if (times != nullptr) times[task].started = times[task].inputs_ready = now();
    run_task(task, tokens, workers_.front().scratch);
    if (times != nullptr) times[task].finished = now();
  }
}

void Executor::poison(Role role) {
  for (int tensor = 0; tensor < count_of(plan_.program.tensors); ++tensor) {
    const Buffer& buffer = plan_.layout.buffers[tensor];
    if (plan_.program.tensors[tensor].role == role) std::memset(memory_ + buffer.offset, 0xFF, buffer.bytes);
  }
}

void Executor::run_task(int task, const Tokens& tokens, Scratch& scratch) const {
  const BoundStage& stage = stages_[plan_.tasks[task].stage];
  const TaskView view(stage, plan_.tasks[task], tokens, scratch);
  std::visit([&](const auto& anchor) { anchor.run(view); }, stage.prepared->body->anchor);
}

}  // namespace onekernel::cpu
