// How a matrix's weights are kept. Whatever the format, a matmul multiplies numbers of the matrix's dtype.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace onekernel {

// In a scaled coding, a weight is its code's level times its group's scale. The scale is rounded to the
// precision of the matrix's dtype, and so is the product.
enum class Coding : std::uint8_t {
  plain,
  fp8,       // scaled: the level is an E4M3 float, which must not be NaN
  int4,      // scaled: the level is the code less the group's zero point
  fp4,       // scaled: the level is an E2M1 float
  lossless,  // bfloat16 in about 12 bits
};

constexpr bool is_scaled(Coding coding) { return coding != Coding::plain && coding != Coding::lossless; }

constexpr std::string_view name_of(Coding coding) {
  switch (coding) {
    case Coding::plain:
      return "plain";
    case Coding::fp8:
      return "fp8";
    case Coding::int4:
      return "int4";
    case Coding::fp4:
      return "fp4";
    case Coding::lossless:
      return "lossless";
  }
  return "unknown";
}

constexpr int kLeastGroup = 16;
constexpr int kLargestGroup = 256;

struct WeightFormat {
  Coding coding = Coding::plain;
  // In a scaled coding, so many neighbouring columns of a row share a scale: a power of two from kLeastGroup
  // to kLargestGroup. A source whose groups are larger repeats their scales.
  int group = 0;

  bool operator==(const WeightFormat&) const = default;
};

// Whole rows of a weight in a scaled coding, row-major.
struct CodedRows {
  std::vector<std::uint8_t> codes;  // one for each column
  std::vector<float> scales;        // one for each group, of which a row's last may be short
  std::vector<std::uint8_t> zeros;  // likewise, from 0 to 16, and only for int4
};

}  // namespace onekernel
