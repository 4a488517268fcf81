// Chooses tokens from logits, as the GPU's sampler does apart from rounding.
#pragma once

#include <span>

#include "runtime/mailbox.h"
#include "runtime/sampling.h"

namespace onekernel::cpu {

// The token for `position`, or kNotFinite if the logits give no distribution. `history` has an entry for each
// token if the sampling adjusts them, and `mask` is null or has a bit for each. A filter keeps or drops equal
// logits together.
int sample(std::span<const float> logits, const Sampling& sampling, int position,
           const History* history = nullptr, const unsigned* mask = nullptr);

// Of `token` and of the `count` likeliest tokens. Of equal logits the lower id ranks first.
Scores score(std::span<const float> logits, int token, int count);

}  // namespace onekernel::cpu
