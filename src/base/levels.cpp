#include "base/levels.h"

#include <limits>

namespace onekernel {

constinit const std::array<float, 256> kFp8Levels = []() noexcept {
  std::array<float, 256> levels{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3;
    const int mantissa = code & 7;
    // In units of the smallest denormal, which is 2^-9.
    const int units = exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1);
    levels[code] = static_cast<float>(units) / 512;
    levels[128 + code] = -levels[code];
  }
  levels[0x7F] = levels[0xFF] = std::numeric_limits<float>::quiet_NaN();
  return levels;
}();

constinit const std::array<float, 16> kFp4Levels = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                                    -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

}  // namespace onekernel
