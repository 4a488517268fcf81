#include "tune/tune.h"

#include <unistd.h>

#include <cmath>

#include "base/check.h"
#include "engine/host.h"
#include "engine/internals.h"
#include "engine/stored_tuning.h"
#include "models/printable.h"
#include "tune/device_trials.h"
#include "tune/search.h"

namespace onekernel {
namespace {

constexpr double kLongestBudgetSeconds = 86'400;
// NVRTC takes several threads for a kernel.
constexpr int kCoresAJob = 2;
// A longer run is steadier, and leaves time for fewer.
constexpr double kLongestRunSeconds = 0.1;
constexpr int kRunsABudget = 600;

Placement place_untuned(const ModelSource& source, EngineOptions options) {
  require(options.speculation.drafts.empty(),
          "an engine with a draft is not tuned, since its steps are trees: leave out the draft");
  options.tuned = false;
  return place(source, options);
}

// Before the search, whose result would be lost.
void check_writable(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  require(std::filesystem::is_directory(folder, ignored) && access(folder.c_str(), W_OK | X_OK) == 0,
          "a tuning cannot be stored in {}: set ONEKERNEL_CACHE_DIR to a folder that is writable",
          printable(folder.string()));
}

void tell(const EngineOptions& options, const std::string& line) {
  if (options.on_notice) options.on_notice(line);
}

}  // namespace

Tuned tune(const ModelSource& source, const EngineOptions& options, double budget_seconds,
           const std::stop_token& stop) {
  require(budget_seconds > 0 && budget_seconds <= kLongestBudgetSeconds,
          "the budget is {} seconds, but must be above 0 and at most {}", budget_seconds,
          kLongestBudgetSeconds);
  const Placement placement = place_untuned(source, options);
  const std::filesystem::path entry = tuning_path(placement, options);
  check_writable(entry.parent_path());
  Placement stored = placement;
  use_stored_tuning(stored, options);

  const auto report = [&](Phase phase, std::int64_t done, std::int64_t total) {
    throw_if_stopped(stop);
    if (options.on_progress) options.on_progress(phase, done, total);
  };
  const auto total = static_cast<std::int64_t>(std::ceil(budget_seconds * 1e3));
  DeviceTrials trials(
      placement,
      {.build = [folder = entry.parent_path()](const Plan& plan) { return cuda::build_kernel(plan, folder); },
       .jobs = std::max(cpu_threads({}) / kCoresAJob, 1),
       .run_seconds = std::min(budget_seconds / kRunsABudget, kLongestRunSeconds),
       .on_start = report,
       .on_trial =
           [&](double seconds) {
             report(Phase::tune, std::min(static_cast<std::int64_t>(seconds * 1e3), total - 1), total);
           }});
  for (const std::string& notice : stored.notices) tell(options, notice);
  Found found = search(trials, trials.usual(), choices_of(stored.tuning), budget_seconds);
  report(Phase::tune, total, total);

  for (const Attempt& attempt : found.attempts)
    if (attempt.verdict == Verdict::failed)
      tell(options, fmt::format("the candidate {} failed, which is a fault in onekernel: {}", attempt.change,
                                attempt.fault));
  if (!found.choices.empty()) {
    store_tuning(entry, placement.device_name, with_choices({}, found.choices));
  } else if (options.tuned && remove_tuning(entry)) {
    tell(options, fmt::format("removed the earlier tuning {}", printable(entry.string())));
  }
  return {.info = info_of(placement),
          .entry = entry,
          .choices = std::move(found.choices),
          .default_us = found.default_seconds * 1e6,
          .gain = found.gain.mean,
          .noise = found.gain.noise,
          .seconds = trials.seconds(),
          .attempts = std::move(found.attempts)};
}

Tuned tune(const std::filesystem::path& folder, const EngineOptions& options, double budget_seconds,
           const std::stop_token& stop) {
  return tune(source_of(folder, options), options, budget_seconds, stop);
}

Tuned tune(const Model& model, const EngineOptions& options, double budget_seconds,
           const std::stop_token& stop) {
  return tune(source_of(model, options), options, budget_seconds, stop);
}

std::optional<std::filesystem::path> forget_tuning(const ModelSource& source, const EngineOptions& options) {
  const std::filesystem::path entry = tuning_path(place_untuned(source, options), options);
  return remove_tuning(entry) ? std::optional(entry) : std::nullopt;
}

}  // namespace onekernel
