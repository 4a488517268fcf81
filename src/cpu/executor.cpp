#include "cpu/executor.h"

#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "cpu/order.h"
#include "plan/join_ranks.h"

namespace onekernel::cpu {
namespace {

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Task t of rank r is r times the plan's tasks, plus t.
std::vector<int> order_of_all_ranks(const Plan& plan, std::mt19937_64& random) {
  if (plan.target.ranks == 1) return random_order(plan, describer_of(plan), random);
  const Plan all = join_ranks(plan);
  return random_order(all, describer_of(all), random);
}

}  // namespace

std::int64_t token_bytes(const Tensor& tensor) { return row_pitch(tensor.columns) * size_of(tensor.dtype); }

Executor::Executor(const Plan& plan, std::vector<std::byte*> memories, Instructions instructions,
                   std::chrono::nanoseconds link_delay)
    : plan_(plan),
      link_delay_(link_delay),
      signals_(events_by_producer(plan)),
      workers_(memories.size() * plan.workers.size()) {
  std::mt19937_64 any;  // if one order gets to the end, they all do
  order_of_all_ranks(plan, any);

  for (const Body& body : plan.program.bodies) bodies_.emplace_back(body, instructions);
  for (int rank = 0; rank < count_of(memories); ++rank)
    ranks_.push_back(
        {memories[rank], bind_stages(rank, memories[rank]), std::vector<Counter>(plan.events.size())});
}

std::vector<BoundStage> Executor::bind_stages(int rank, std::byte* memory) const {
  const Program& program = plan_.program;
  const auto address = [&](int tensor) {
    return tensor < 0 ? nullptr : memory + plan_.layout.buffers[tensor].offset;
  };
  std::vector<BoundStage> stages;
  for (const Stage& stage : program.stages) {
    const Tensor& output = program.tensors[stage.output];
    BoundStage bound{
        .prepared = &bodies_[stage.body],
        .output = address(stage.output) + rank % output.ranks * output.part_columns() * size_of(output.dtype),
        .output_token_bytes = token_bytes(output),
        .matrix = address(stage.matrix),
        .cache = address(stage.cache)};
    for (const int operand : stage.operands) {
      const Tensor& tensor = program.tensors[operand];
      bound.operands.push_back({address(operand), tensor.dtype, tensor.columns,
                                tensor.role == Role::activation ? token_bytes(tensor) : 0});
    }
    stages.push_back(std::move(bound));
  }
  return stages;
}

void Executor::run(const Tokens& tokens, Team& team, TaskTimes* times) {
  const std::function<void(int)> job = [&](int thread) {
    const auto [rank, worker] = std::div(thread, count_of(plan_.workers));
    if (rank < count_of(ranks_)) run_worker(rank, worker, tokens, team.spins(), rank == 0 ? times : nullptr);
  };
  ++steps_;
  team.run(job);
  std::exception_ptr failure;
  for (WorkerState& worker : workers_)
    if (worker.failure) failure = std::exchange(worker.failure, nullptr);
  if (failure) std::rethrow_exception(failure);
}

void Executor::run_worker(int rank, int worker, const Tokens& tokens, bool spins, TaskTimes* times) {
  WorkerState& state = workers_[rank * plan_.workers.size() + worker];
  const auto ranks_of = [&](int event) {
    return plan_.events[event].spans_ranks ? std::span(ranks_) : std::span(&ranks_[rank], 1);
  };
  const auto goal = [&](int event) {
    return steps_ * static_cast<std::uint32_t>(plan_.events[event].producers.size() * ranks_of(event).size());
  };
  for (const int task : plan_.workers[worker].tasks) {
    if (times != nullptr) times[task].started = now();
    for (const int event : plan_.tasks[task].waits) ranks_[rank].events[event].wait(goal(event), spins);
    if (times != nullptr) times[task].inputs_ready = now();
    // A task that fails still signals, so that the step ends and the counters stay true.
    try {
      run_task(rank, task, tokens, state.scratch);
    } catch (...) {
      state.failure = std::current_exception();
    }
    if (times != nullptr) times[task].finished = now();
    for (const int event : signals_[task])
      for (Rank& waiting : ranks_of(event)) waiting.events[event].arrive(goal(event));
  }
}

void Executor::run_shuffled(const Tokens& tokens, std::mt19937_64& random, TaskTimes* times) {
  poison(Role::activation);
  for (const int index : order_of_all_ranks(plan_, random)) {
    const auto [rank, task] = std::div(index, count_of(plan_.tasks));
    const bool is_timed = times != nullptr && rank == 0;
    if (is_timed) times[task].started = times[task].inputs_ready = now();
    run_task(rank, task, tokens, workers_.front().scratch);
    if (is_timed) times[task].finished = now();
  }
}

void Executor::poison(Role role) {
  for (int tensor = 0; tensor < count_of(plan_.program.tensors); ++tensor) {
    const Buffer& buffer = plan_.layout.buffers[tensor];
    if (plan_.program.tensors[tensor].role != role) continue;
    for (const Rank& rank : ranks_) std::memset(rank.memory + buffer.offset, 0xFF, buffer.bytes);
  }
}

void Executor::run_task(int rank, int task, const Tokens& tokens, Scratch& scratch) const {
  const BoundStage& stage = ranks_[rank].stages[plan_.tasks[task].stage];
  const TaskView view(stage, plan_.tasks[task], tokens, scratch);
  std::visit([&](const auto& anchor) { anchor.run(view); }, stage.prepared->body->anchor);
  if (stage.prepared->body->ranks > 1) send(rank, plan_.tasks[task], tokens.width);
}

void Executor::send(int rank, const Task& task, int width) const {
  // The clock stands in for a random number, so that ranks overtake each other.
  if (link_delay_.count() > 0) std::this_thread::sleep_for(std::chrono::nanoseconds(now()) % link_delay_);
  const BoundStage& stage = ranks_[rank].stages[task.stage];
  const int size = size_of(stage.prepared->body->output_dtype);
  for (int token = 0; token < width; ++token) {
    const std::byte* from = stage.output + token * stage.output_token_bytes + task.columns.begin * size;
    for (const Rank& to : ranks_)
      if (&to != &ranks_[rank])
        std::memcpy(to.memory + (from - ranks_[rank].memory), from, task.columns.size() * size);
  }
}

}  // namespace onekernel::cpu
