// The two halves of `explain`, for those who want the plan itself.
#pragma once

#include "engine/placement.h"

namespace onekernel {

// "cpu" or a GPU architecture, with its usual workers or with that many on each rank. Throws InputError.
Target target_to_explain(const std::string& name, const EngineOptions& options,
                         std::optional<int> workers = {});

struct Planned {
  std::shared_ptr<const Placement> placement;
  double seconds = 0;  // from the graph to the plan
};

// Drafts get random weights, and nothing is compiled for a GPU yet. `reads_weights` is as in place_on(). It
// has the `choices` of a trace, or else the stored tuning: for a GPU, the latest of any with that target.
Planned plan_to_explain(const ModelSource& source, const Target& target, EngineOptions options,
                        bool reads_weights = false, const std::optional<std::string>& choices = {});

Explanation explain(const Planned& planned, const EngineOptions& options);

}  // namespace onekernel
