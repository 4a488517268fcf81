// One step as a timeline, in Chrome's trace event format.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "base/util.h"
#include "engine/choose_formats.h"
#include "engine/internals.h"

namespace onekernel {
namespace {

using nlohmann::json;

// Of the names, categories and arguments that onekernel gives its events, and of the default plan, which a
// reader makes again.
constexpr int kTraceVersion = 2;

json metadata(const char* kind, int worker, json arguments) {
  return {{"ph", "M"}, {"name", kind}, {"pid", 1}, {"tid", worker + 1}, {"args", std::move(arguments)}};
}

// A track for each worker, with a slice for each task and another for its wait.
json events_of(const Plan& plan, const std::vector<TaskTimes>& times, const std::string& device) {
  const std::int64_t origin = std::ranges::min(times, {}, &TaskTimes::started).started;
  json events = json::array({metadata("process_name", 0, {{"name", device}})});
  for (int worker = 0; worker < count_of(plan.workers); ++worker) {
    events.push_back(metadata("thread_name", worker, {{"name", fmt::format("worker {}", worker)}}));
    events.push_back(metadata("thread_sort_index", worker, {{"sort_index", worker}}));
    for (const int index : plan.workers[worker].tasks) {
      const Task& task = plan.tasks[index];
      const std::string& stage = plan.program.stages[task.stage].name;
      const auto add = [&](const char* category, const std::string& name, std::int64_t begin,
                           std::int64_t end) {
        events.push_back(
            {{"ph", "X"},
             {"cat", category},
             {"name", name},
             {"pid", 1},
             {"tid", worker + 1},
             {"ts", static_cast<double>(begin - origin) / 1e3},
             {"dur", static_cast<double>(end - begin) / 1e3},
             {"args",
              {{"task", index}, {"stage", stage}, {"columns", {task.columns.begin, task.columns.end}}}}});
      };
      const TaskTimes& time = times[index];
      if (time.ready() > time.started) add("wait", "wait", time.started, time.ready());
      add("run", stage, time.ready(), time.finished);
    }
  }
  return events;
}

}  // namespace

Trace Engine::trace(std::int64_t prompt_tokens, std::int64_t new_tokens, const std::stop_token& stop) {
  std::vector<TaskTimes> times;
  std::vector<std::int32_t> token_ids;
  const std::vector<std::int32_t> prompt = timing_prompt(state_->limits, prompt_tokens, new_tokens);
  state_->check_can_generate();
  state_->runner->lend(prompt_tokens + new_tokens, stop, [&](Backend& backend, std::span<const int> pages) {
    const auto generate_until = [&](std::int64_t length) {
      std::vector<std::int32_t> ids = prompt;
      ids.insert(ids.end(), token_ids.begin(), token_ids.end());
      Launch launch = reading(ids, 0, pages, stop);
      launch.trace = &times;
      launch.request.new_tokens = static_cast<int>(length - std::ssize(ids));
      launch.on_token = [&](std::int32_t id) {
        token_ids.push_back(id);
        return true;
      };
      backend.run(launch);
    };
    // A sequence that outgrows the short context starts again there, as under the scheduler.
    const std::int64_t outgrown = state_->limits.short_context + 1;
    if (prompt_tokens < outgrown && outgrown < prompt_tokens + new_tokens) generate_until(outgrown);
    throw_if_stopped(stop);
    generate_until(prompt_tokens + new_tokens);
  });
  throw_if_stopped(stop);
  const Plan& plan = *state_->plan;
  ensure(times.size() == plan.tasks.size(), "the back end timed {} of {} tasks", times.size(),
         plan.tasks.size());
  const std::int64_t position = prompt_tokens + new_tokens - 2;
  const json document = {{"traceEvents", events_of(plan, times, info().device_name)},
                         {"displayTimeUnit", "ns"},
                         {"otherData",
                          {{"onekernel_trace_version", kTraceVersion},
                           {"architecture", info().architecture},
                           {"position", position},
                           // These let a reader make the plan again, and tell it from another.
                           {"device_name", info().device_name},
                           {"target", plan.target.architecture},
                           {"workers", plan.workers.size()},
                           {"ranks", plan.target.ranks},
                           {"tuning", state_->tuning},
                           {"lossless", depends_on_weights(plan)},
                           {"dtype", name_of(info().dtype)},
                           {"events", plan.events.size()},
                           {"dependencies", plan.dependencies},
                           {"bytes_per_step", onekernel::bytes_per_step(plan.program, position)}}}};
  return {std::move(token_ids), document.dump(-1, ' ', false, json::error_handler_t::replace)};
}

}  // namespace onekernel
