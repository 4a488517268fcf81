// RoPE's settings in either generation of config.json, turned into frequencies.
#pragma once

#include <cstdint>

#include "models/decoder.h"
#include "models/json.h"

namespace onekernel {

// RoPE's angles are computed in float32, which counts exactly up to here.
inline constexpr std::int64_t kMaxPositions = std::int64_t{1} << 24;

struct RopeConfig {
  Rope rope;
  std::int64_t max_positions = 0;  // the configured count, or more where the scaling extends it
};

RopeConfig read_rope(const Json& config, std::int64_t head_size, std::int64_t max_positions);

}  // namespace onekernel
