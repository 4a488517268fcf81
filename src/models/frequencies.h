// RoPE's frequencies under each scaling. `settings` is the object of config.json that names the scaling.
#pragma once

#include <cstdint>
#include <vector>

#include "models/decoder.h"
#include "models/json.h"

namespace onekernel {

// Positions a radian, for each pair of columns.
std::vector<float> periods(double theta, std::int64_t head_size);

Rope slowed(const std::vector<float>& periods, double slowdown);

// Slows the waves that are long beside the original context, keeps the short ones, and blends between.
void scale_as_llama3(Rope& rope, const Json& settings, double original_positions);

// As llama3, but the blend is linear in the pair's index, between two counts of turns.
Rope yarn(const Json& settings, double theta, std::int64_t head_size, double original_positions,
          double factor);

// Each pair has a slowdown of its own, from one list for short sequences and another for long ones.
Rope long_rope(const Json& settings, const std::vector<float>& periods, std::int64_t original,
               std::int64_t max_positions);

}  // namespace onekernel
