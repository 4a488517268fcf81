#include "engine/outline.h"

#include <nlohmann/json.hpp>

namespace onekernel {
namespace {

using nlohmann::json;

json outline_stages(const Program& program, std::int64_t position) {
  json stages = json::array();
  Program alone = program;
  for (const Stage& stage : program.stages) {
    alone.stages = {stage};
    const std::string type =
        std::visit([](const auto& op) { return op.device_type(); }, program.bodies[stage.body].anchor);
    stages.push_back({{"name", stage.name},
                      {"operator", type.substr(0, type.find('<'))},
                      {"body", stage.body},
                      {"streams", stage.matrix >= 0},
                      {"bytes", bytes_per_step(alone, position)}});
  }
  return stages;
}

json outline_tasks(const Plan& plan) {
  json tasks = json::array();
  for (const Task& task : plan.tasks)
    tasks.push_back({{"stage", task.stage},
                     {"columns", {task.columns.begin, task.columns.end}},
                     {"members", task.team.members},
                     {"waits", task.waits}});
  return tasks;
}

json outline_events(const Plan& plan) {
  json events = json::array();
  for (const Event& event : plan.events)
    // The CPU counts every hand-off, whatever the plan says.
    events.push_back({{"polled", event.hand_off == HandOff::polled && plan.target.is_gpu()},
                      {"spans_ranks", event.spans_ranks},
                      {"producers", event.producers}});
  return events;
}

}  // namespace

std::string outline(const Plan& plan, std::int64_t position) {
  json workers = json::array();
  for (const Worker& worker : plan.workers) workers.push_back(worker.tasks);
  const json document = {{"target", plan.target.architecture},
                         {"ranks", plan.target.ranks},
                         {"drafts", plan.drafts.size()},
                         {"ring_slots", plan.ring_slots},
                         {"position", position},
                         {"dependencies", plan.dependencies},
                         {"bytes_per_step", bytes_per_step(plan.program, position)},
                         {"stages", outline_stages(plan.program, position)},
                         {"tasks", outline_tasks(plan)},
                         {"events", outline_events(plan)},
                         {"workers", std::move(workers)}};
  return document.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace onekernel
