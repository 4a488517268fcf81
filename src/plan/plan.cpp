#include "plan/plan.h"

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {
namespace {

// With runs shortened, such as ` 3 7..9`.
std::string list(const std::vector<int>& indices) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < indices.size(); first = ++last) {
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    text += fmt::format(" {}", indices[first]);
    if (last > first) text += fmt::format("..{}", indices[last]);
  }
  return text;
}

std::string list(const std::vector<Region>& regions) {
  std::string text;
  for (const Region& region : regions)
    text += fmt::format(" t{}[{}-{}{}]", region.tensor, region.columns.begin, region.columns.end,
                        region.earlier_steps ? ", earlier steps" : "");
  return text;
}

template <class Item>
std::string clause(std::string_view label, const std::vector<Item>& items) {
  return items.empty() ? "" : fmt::format(" {}{}", label, list(items));
}

std::string describe_layout(const Plan& plan) {
  const Layout& layout = plan.layout;
  std::string text = fmt::format("layout: {} bytes, {} pages, twins {} bytes further on\n", layout.bytes,
                                 layout.pages, layout.twin_distance);
  for (int tensor = 0; tensor < count_of(layout.buffers); ++tensor) {
    const Buffer& buffer = layout.buffers[tensor];
    text += fmt::format("  t{} {}: {} bytes at {}{}\n", tensor, plan.program.tensors[tensor].name,
                        buffer.bytes, buffer.offset, buffer.polled ? ", polled" : "");
  }
  return text;
}

}  // namespace

std::string describe_task(const Plan& plan, int task) {
  const Task& found = plan.tasks.at(task);
  const auto [member, members] = found.team;
  return fmt::format("task {} ({}, columns {}-{}{})", task, plan.program.stages.at(found.stage).name,
                     found.columns.begin, found.columns.end,
                     members > 1 ? fmt::format(", member {}", member) : "");
}

std::string to_string(const TaskGraph& graph, const DescribeTask& describe) {
  std::string text;
  for (int index = 0; index < count_of(graph.tasks); ++index) {
    const Task& task = graph.tasks[index];
    text += fmt::format("{}:{}{}{}\n", describe(index), clause("reads", task.reads),
                        clause("writes", task.writes), clause("waits for events", task.waits));
  }
  for (int index = 0; index < count_of(graph.events); ++index) {
    const Event& event = graph.events[index];
    text += fmt::format("event {}: {}, after tasks{}{}\n", index,
                        event.hand_off == HandOff::polled ? "polled" : "counted", list(event.producers),
                        event.spans_ranks ? " of all ranks" : "");
  }
  for (int index = 0; index < count_of(graph.workers); ++index) {
    const Worker& worker = graph.workers[index];
    text += fmt::format("worker {}:{}\n", index, clause("tasks", worker.tasks));
    for (const Load& load : worker.loads)
      text += fmt::format(
          "  load for task {}: {} tiles of {} bytes {}, queue depth {}\n", load.task, load.tiles,
          load.tile_bytes,
          load.is_routed ? "for each chosen expert, shared out" : fmt::format("at {}", load.offset),
          load.queue_depth);
  }
  return text;
}

std::string to_string(const Plan& plan) {
  std::string text;
  for (int model = 0; model < plan.models(); ++model) {
    const Plan& own = plan.model(model);
    text += fmt::format("{}plan for {}: {} workers, {} ring slots, {} bytes of scratch\n",
                        model == 0 ? "" : fmt::format("draft {}: ", model - 1), own.target.architecture,
                        own.workers.size(), own.ring_slots, own.scratch_bytes) +
            to_string(own, describer_of(own)) + describe_layout(own);
  }
  return text;
}

std::int64_t weight_bytes(const Plan& plan) {
  std::int64_t end = 0;
  for (int tensor = 0; tensor < count_of(plan.program.tensors); ++tensor) {
    const Role role = plan.program.tensors[tensor].role;
    const Buffer& buffer = plan.layout.buffers[tensor];
    if (role == Role::vector || role == Role::matrix) end = std::max(end, buffer.offset + buffer.bytes);
  }
  return end;
}

std::int64_t memory_bytes(const Plan& plan) {
  std::int64_t bytes = 0;
  for (int model = 0; model < plan.models(); ++model) bytes += plan.model(model).layout.bytes;
  return bytes;
}

std::int64_t cache_bytes(const Plan& plan) {
  std::int64_t bytes = 0;
  for (int model = 0; model < plan.models(); ++model)
    for (const Tensor& tensor : plan.model(model).program.tensors)
      if (tensor.role == Role::cache) bytes += kPagePositions * tensor.columns * size_of(tensor.dtype);
  return plan.layout.pages * bytes;
}

std::int64_t bytes_per_step(const Program& program, std::int64_t position) {
  std::vector<std::int64_t> bytes(program.tensors.size());
  for (const Stage& stage : program.stages) {
    const auto* routed = std::get_if<ops::Experts>(&program.bodies[stage.body].anchor);
    // All of a vector, or the rows of a matrix that are looked up.
    for (const int operand : stage.operands)
      if (const Tensor& tensor = program.tensors[operand]; tensor.role != Role::activation)
        bytes[operand] = std::max(
            bytes[operand], tensor.bytes_in(routed && tensor.role == Role::matrix ? routed->chosen : 1));
    if (stage.matrix >= 0) {
      const Tensor& matrix = program.tensors[stage.matrix];
      bytes[stage.matrix] = matrix.bytes_in(routed ? routed->chosen * matrix.expert_rows : matrix.rows);
    }
    if (const auto* attention = std::get_if<ops::Attention>(&program.bodies[stage.body].anchor)) {
      const std::int64_t seen =
          attention->window > 0 ? std::min(position + 1, attention->window) : position + 1;
      bytes[stage.cache] =
          seen * 2 * attention->kv_heads * attention->head_size * size_of(program.tensors[stage.cache].dtype);
    }
  }
  return std::reduce(bytes.begin(), bytes.end());
}

}  // namespace onekernel
