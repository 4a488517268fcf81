#include "tensor/plan/plan.h"

#include "base/check.h"
#include "base/util.h"

namespace onekernel::tensor {

PerLoop<Interval> box_of(const Body& body, const Task& task) {
  const std::int64_t rows = body.extents[Loop::row];
  const Interval batches{task.rows.begin / rows, ceil_div(task.rows.end, rows)};
  return {{batches,
           {task.rows.begin % rows, task.rows.end - (batches.end - 1) * rows},
           task.columns,
           {0, body.extents[Loop::depth]}}};
}

PerLoop<Interval> box_of(const Plan& plan, const Task& task) {
  return box_of(plan.program.bodies[plan.program.stages[task.stage].body], task);
}

std::string describe_task(const Plan& plan, int task) {
  const Task& found = plan.tasks.at(task);
  if (const Stage& stage = plan.program.stages.at(found.stage); plan.program.bodies.at(stage.body).custom)
    return fmt::format("task {} ({}, tiles {}-{})", task, stage.name, found.rows.begin, found.rows.end);
  return fmt::format("task {} ({}, rows {}-{}, columns {}-{})", task,
                     plan.program.stages.at(found.stage).name, found.rows.begin, found.rows.end,
                     found.columns.begin, found.columns.end);
}

std::string describe_fault(const Plan& plan, int stage) {
  if (const auto& own = plan.program.bodies.at(plan.program.stages.at(stage).body).custom)
    return fmt::format("{} took an element outside of its tile or of the regions that it declared",
                       own->use.custom->name);
  return fmt::format("an index is out of range, or an integer is divided by zero, in or before {:?}",
                     plan.program.stages.at(stage).name);
}

std::string to_string(const Plan& plan) {
  std::string text = fmt::format("plan for {}: {} workers\n", plan.target.architecture, plan.workers.size()) +
                     to_string(plan, describer_of(plan)) +
                     fmt::format("workspace: {} bytes\n", plan.workspace_bytes);
  for (int tensor = plan.program.arguments; tensor < count_of(plan.offsets); ++tensor)
    text += fmt::format("  t{} {}: {} bytes at {}\n", tensor, plan.program.tensors[tensor].name,
                        plan.program.tensors[tensor].bytes(), plan.offsets[tensor]);
  return text;
}

}  // namespace onekernel::tensor
