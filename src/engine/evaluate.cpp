// A graph's outputs for given tokens.
#include <algorithm>

#include "base/check.h"
#include "engine/internals.h"

namespace onekernel {

std::map<std::string, Rows> Engine::evaluate(std::span<const std::int32_t> ids,
                                             const std::vector<std::string>& outputs, int step_width,
                                             const std::stop_token& stop) {
  require(step_width >= 1 && step_width <= kMaxWidth, "step_width is {}, but must be 1 to {}", step_width,
          kMaxWidth);
  check_sequence(state_->limits, ids);
  std::map<std::string, Rows> results;
  for (const std::string& name : outputs) {
    Rows& rows = results[name];
    rows.columns = state_->plan->program.tensors[state_->output(name)].columns;
    rows.values.reserve(ids.size() * rows.columns);
  }

  state_->runner->lend(std::ssize(ids), stop, [&](Backend& backend, std::span<const int> pages) {
    // An activation holds one step's rows, so each step is a launch.
    for (std::int64_t first = 0; first < std::ssize(ids); first += step_width) {
      const std::int64_t width = std::min<std::int64_t>(step_width, std::ssize(ids) - first);
      Launch launch = reading(ids.subspan(first, width), first, pages, stop);
      launch.request.prompt_width = static_cast<int>(width);
      // Every step of a long sequence must know that it is one.
      if (const int longest = state_->limits.short_context; std::ssize(ids) > longest)
        launch.request.unread = static_cast<int>(std::max<std::int64_t>(longest + 1 - first - width, 0));
      backend.run(launch);
      throw_if_stopped(stop);
      for (auto& [name, rows] : results) {
        const std::vector<float> step = backend.read(state_->output(name), {0, width});
        rows.values.insert(rows.values.end(), step.begin(), step.end());
      }
    }
  });
  return results;
}

}  // namespace onekernel
