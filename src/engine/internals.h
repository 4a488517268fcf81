// The inside of an engine, for its own sources, tests and experiments.
#pragma once

#include <memory>

#include "engine/placement.h"
#include "engine/runner.h"
#include "onekernel/engine.h"

namespace onekernel {

struct Engine::State {
  EngineInfo info;
  Limits limits;
  std::shared_ptr<const Plan> plan;
  bool caches_prefixes = true;
  Drafting drafting = Drafting::never;
  Runner::Pointer runner;
  std::string tuning;  // its choices

  // These throw InputError.
  [[nodiscard]] int output(const std::string& name) const;  // the tensor of a graph's output
  void check_can_generate() const;
  [[nodiscard]] Job job_for(std::span<const std::int32_t> prompt, const SamplingParams& params) const;
};

EngineInfo info_of(const Placement& placement);

struct EngineInternals {
  // An engine with a tuning of one's own is start(place(source_of(model, options), options, tuning),
  // options).
  static Engine start(Placement placement, const EngineOptions& options);
  // In its place, if the placement's group gives this process another rank than 0. It returns when that
  // engine is gone.
  static void follow(Placement placement, const EngineOptions& options);
  // With a back end of one's own, which has capacity_of(placement.limits).
  static Engine start(const Placement& placement, const EngineOptions& options,
                      std::unique_ptr<Backend> backend, PoolSize pool);
};

}  // namespace onekernel
