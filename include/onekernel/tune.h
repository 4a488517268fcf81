// Searches for a plan that decodes faster on this device than the default one, and has the same bits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "onekernel/engine.h"

namespace onekernel {

inline constexpr double kUsualBudgetSeconds = 120;

enum class Verdict : std::uint8_t {
  untried,           // the budget ran out
  pruned,            // by the cost model
  failed,            // in the verifier, NVRTC, the accuracy check or a run: a fault in onekernel
  no_faster,         // than the best plan so far, by more than the noise
  slower_elsewhere,  // at a long context or in a batch
  kept,
};

// A change to the best plan so far. A gain is the share of a step's time that it saves.
struct Attempt {
  std::string change;  // such as "tasks.3=66"
  std::string stage;   // the first that it applies to, unless it is for all
  Verdict verdict = Verdict::untried;
  std::optional<double> predicted_gain;
  std::optional<double> measured_gain;
  std::string fault;
};

struct Tuned {
  EngineInfo info;
  std::filesystem::path entry;  // where a winner is stored
  std::string choices;          // the winner's, or none if the default plan won
  double default_us = 0;        // a step of one sequence
  // Of the winner over the default plan, from runs that had no part in choosing it.
  double gain = 0;
  double noise = 0;
  double seconds = 0;  // of the search, after the default plan was compiled and loaded
  std::vector<Attempt> attempts;
};

// Stores the winner in the cache folder, where later engines find it. If the default plan wins, any earlier
// winner is removed, unless `options.tuned` is off and so it was not tried. The callbacks are called on this
// thread until it returns, and a failed attempt is a notice. If they throw, or a stop is requested, it throws
// and stores nothing. The options have no draft.
Tuned tune(const std::filesystem::path& folder, const EngineOptions& options = {},
           double budget_seconds = kUsualBudgetSeconds, const std::stop_token& stop = {});
Tuned tune(const Model& model, const EngineOptions& options = {}, double budget_seconds = kUsualBudgetSeconds,
           const std::stop_token& stop = {});

}  // namespace onekernel
