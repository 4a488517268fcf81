// The inside of an engine, for its own sources, tests and experiments.
#pragma once

#include <memory>

#include "engine/page_pool.h"
#include "engine/placement.h"
#include "engine/turns.h"
#include "onekernel/engine.h"
#include "runtime/backend.h"

namespace onekernel {

struct Engine::State {
  State(const Placement& placement, const EngineOptions& options);

  EngineInfo info;
  Limits limits;
  std::shared_ptr<const Plan> plan;

  // Only the thread whose turn it is uses the pages and the back end.
  PagePool pages;
  std::unique_ptr<Backend> backend;
  Turns turns;

  // The tensor of a graph's output. Throws InputError.
  [[nodiscard]] int output(const std::string& name) const;

  // Engine::generate, which with `times` also traces the last step.
  Completion generate(std::span<const std::int32_t> prompt, const SamplingParams& params,
                      const TokenCallback& on_token, const std::stop_token& stop,
                      std::vector<TaskTimes>* times = nullptr);
};

struct EngineInternals {
  // An engine with a tuning of one's own is start(place(source_of(model, options), options, tuning),
  // options).
  static Engine start(const Placement& placement, const EngineOptions& options);
};

// A launch that only reads `ids`. It refers to them and to the lease.
Launch reading(std::span<const std::int32_t> ids, std::int64_t first_position, const PagePool::Lease& lease,
               const std::stop_token& stop);

// For calls that have no partial result.
void throw_if_stopped(const std::stop_token& stop);

}  // namespace onekernel
