// Trials on a placement's device. The weights are loaded once, and each run gets a new back end around them.
#pragma once

#include <functional>
#include <map>

#include "engine/host.h"
#include "engine/placement.h"
#include "runtime/kept_memory.h"
#include "tune/runs.h"
#include "tune/trials.h"

namespace onekernel {

class DeviceTrials final : public Trials {
 public:
  struct Settings {
    std::function<cuda::Kernel(const Plan&)> build;  // for a GPU, on so many threads at once
    int jobs = 1;
    double run_seconds = 0;  // that a timed run should take; it has 4 to 128 steps
    // These are called on the search's thread, and may throw to give up: while the default plan is compiled
    // and loaded, and then before each run.
    std::function<void(Phase, std::int64_t done, std::int64_t total)> on_start = [](auto...) {};
    std::function<void(double seconds)> on_trial = [](double /*seconds*/) {};
  };

  // The placement has the default plan, and must outlive this. Throws InputError.
  DeviceTrials(const Placement& placement, Settings settings);

  [[nodiscard]] const Candidate& usual() const { return usual_; }

  [[nodiscard]] double seconds() const override { return clock_.seconds(); }
  [[nodiscard]] int jobs() const override { return settings_.jobs; }
  std::vector<Attempt> attempts_from(const Candidate& base) override;
  std::vector<Candidate> prepare(const std::vector<Tuning>& tunings) override;
  double time(const Candidate& candidate, Scene scene) override;

  // The last part of prepare(): why its logits are not the default plan's, or nothing.
  [[nodiscard]] std::string check(const Candidate& candidate);

 private:
  [[nodiscard]] std::unique_ptr<Backend> start(const Candidate& candidate, const LoadProgress& progress = {});
  [[nodiscard]] Candidate build(const Tuning& tuning) const;
  void choose_scenes(double step_seconds);

  const Placement& placement_;
  Settings settings_;
  int context_;  // that the runs use
  int vocabulary_;
  Capacity capacity_;
  Candidate usual_;
  KeptMemory memory_;
  std::map<Scene, Decoding> scenes_;
  // The default plan's.
  std::vector<float> logits_;
  std::map<Scene, std::vector<std::vector<int>>> tokens_;
  Stopwatch clock_;
};

}  // namespace onekernel
