// What the codes of the small floating-point codings stand for.
#pragma once

#include <array>
#include <cstdint>

#include "onekernel/format.h"

namespace onekernel {

// By code. E4M3 has no infinities, and its two NaNs are 0x7F and 0xFF.
extern const std::array<float, 256> kFp8Levels;
// E2M1, whose sign is bit 3.
extern const std::array<float, 16> kFp4Levels;

// For a scaled coding. A code of 4 bits is in the lower half of `code`. An int4's level is the code itself,
// from which the group's zero point is still to be taken.
inline float level_of(Coding coding, std::uint8_t code) {
  if (coding == Coding::fp8) return kFp8Levels[code];
  return coding == Coding::fp4 ? kFp4Levels[code & 15] : static_cast<float>(code & 15);
}

}  // namespace onekernel
