// Chooses tokens from logits, as the GPU's sampler does apart from rounding.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "runtime/mailbox.h"
#include "runtime/multi_step.h"

namespace onekernel::cpu {

// What multi-step sampling tests at a node.
struct Drawn {
  Children children;
  std::vector<float> logits;  // the draft's, as Proposer::scaled gives them
  Noise tests;
};

// The token for `position`, or kNotFinite if the logits give no distribution. `history` has an entry for each
// token if the sampling adjusts them, and `mask` is null or has a bit for each. A filter keeps or drops equal
// logits together.
int sample(std::span<const float> logits, const Sampling& sampling, int position,
           const History* history = nullptr, const unsigned* mask = nullptr,
           const std::optional<Drawn>& drawn = {});

using Offers = std::array<Offer, kMaxBranches>;
// From a draft's logits, by the target's ids. The best comes first.
Offers propose(std::span<const float> logits, const Proposer& proposer);

// Of `token` and of the `count` likeliest tokens. Of equal logits the lower id ranks first.
Scores score(std::span<const float> logits, int token, int count);

}  // namespace onekernel::cpu
