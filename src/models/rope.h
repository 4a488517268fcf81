// RoPE's settings in either generation of config.json.
#pragma once

#include <cstdint>

#include "models/decoder.h"
#include "models/settings.h"

namespace onekernel {

// RoPE's angles are computed in float32, which counts exactly up to here.
inline constexpr std::int64_t kMaxPositions = std::int64_t{1} << 24;

// The decoder has its sizes. A scaling may raise its max_positions.
void read_rope(Decoder& decoder, const Settings& all);

}  // namespace onekernel
