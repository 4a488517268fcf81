// What the config.json of an EAGLE-3 head says, as EAGLE, SpecForge or speculators writes it.
#pragma once

#include <cstdint>
#include <vector>

#include "models/decoder.h"
#include "models/json.h"

namespace onekernel {

// What a head must fit.
struct TargetSizes {
  std::int64_t layers = 0;
  std::int64_t hidden_size = 0;
  std::int64_t vocab_size = 0;
};

struct DraftConfig {
  DraftHead head;
  // The target's layers whose outputs the head reads, ascending.
  std::vector<std::int64_t> target_layers;
};

// Refuses a head for another target, and any setting that would change the result but is not implemented.
DraftConfig read_draft_config(const Json& config, const TargetSizes& target);

}  // namespace onekernel
