// From the options for speculation to drafts and rules. Both throw InputError.
#pragma once

#include <optional>
#include <vector>

#include "onekernel/engine.h"
#include "plan/target.h"
#include "runtime/tree_rules.h"

namespace onekernel {

// Nothing without a draft. It leaves `positions` to the caller.
std::optional<TreeRules> rules_for(const Speculation& options, const Target& target);

// In the model's dtype. The model may gain an output.
std::vector<Draft> load_drafts(Model& model, const EngineOptions& options);

}  // namespace onekernel
