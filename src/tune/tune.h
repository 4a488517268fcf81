// The public tune(), for any source of a model.
#pragma once

#include "engine/placement.h"
#include "onekernel/tune.h"

namespace onekernel {

Tuned tune(const ModelSource& source, const EngineOptions& options, double budget_seconds,
           const std::stop_token& stop = {});

// Removes the entry that an engine with these options would use, and gives its path if there was one.
std::optional<std::filesystem::path> forget_tuning(const ModelSource& source, const EngineOptions& options);

}  // namespace onekernel
