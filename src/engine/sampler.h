// Chooses tokens from logits on the host.
#pragma once

#include <cstdint>
#include <span>

#include "onekernel/engine.h"

namespace onekernel {

bool is_greedy(const SamplingParams& params);

// Uniform in [0, 1), and a function of its arguments alone.
double random_number(std::uint64_t seed, std::int64_t position);

// The token whose share of [0, 1) holds `random`, with the tokens that the filters keep laid out by id. Of
// equal logits the lower id ranks first. Throws an Error if the logits give no distribution.
std::int32_t sample(std::span<const float> logits, const SamplingParams& params, double random);

// Of `chosen` and of the `count` likeliest tokens.
Logprobs top_logprobs(std::span<const float> logits, std::int32_t chosen, int count);

}  // namespace onekernel
