#include "base/convert.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

namespace onekernel {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kSign = 0x8000;

// A 16-bit format as IEEE 754 defines it, with no tricks.
struct Format {
  DType dtype;
  int fraction_bits;

  [[nodiscard]] int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }
  // Infinity's pattern gives the next power of two, which is what rounding aims at.
  [[nodiscard]] double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int bias = (infinity() >> fraction_bits) / 2;
    const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  }
  [[nodiscard]] int narrow(float value) const {
    std::uint16_t bits = 0;
    convert(&value, DType::float32, &bits, dtype, 1);
    return bits;
  }
};

class Convert16 : public testing::TestWithParam<Format> {};

TEST_P(Convert16, WidensEveryPatternExactlyAndNarrowsItBack) {
  const Format format = GetParam();
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  std::vector<float> wide(patterns.size());
  std::vector<std::uint16_t> back(patterns.size());
  convert(patterns.data(), format.dtype, wide.data(), DType::float32, 1 << 16);
  convert(wide.data(), DType::float32, back.data(), format.dtype, 1 << 16);
  for (const int bits : patterns) {
    const int rest = bits % kSign;
    if (rest > format.infinity()) {
      ASSERT_TRUE(std::isnan(wide[bits])) << bits;
      ASSERT_GT(back[bits] % kSign, format.infinity()) << bits;
      continue;
    }
    ASSERT_EQ(std::fabs(wide[bits]), rest == format.infinity() ? kInfinity : format.magnitude(rest)) << bits;
    ASSERT_EQ(std::signbit(wide[bits]), bits >= kSign) << bits;
    ASSERT_EQ(back[bits], bits);
  }
}

TEST_P(Convert16, RoundsToNearestAndTiesToEvenBetweenAllNeighbours) {
  const Format format = GetParam();
  for (int low = 0; low < format.infinity(); ++low) {
    const auto tie = static_cast<float>((format.magnitude(low) + format.magnitude(low + 1)) / 2);
    ASSERT_EQ(format.narrow(tie), low + low % 2) << low;
    ASSERT_EQ(format.narrow(-tie), kSign + low + low % 2) << low;
    ASSERT_EQ(format.narrow(std::nextafter(tie, 0.0F)), low);
    ASSERT_EQ(format.narrow(std::nextafter(tie, kInfinity)), low + 1);
  }
  EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), format.infinity());
}

TEST_P(Convert16, KeepsANanWhoseBitsWouldRoundAway) {
  for (const std::uint32_t bits : {0x7F800001U, 0xFF800001U, 0x7FFFFFFFU, 0xFFFFFFFFU})
    EXPECT_TRUE(std::isnan(round_to(GetParam().dtype, std::bit_cast<float>(bits)))) << bits;
}

INSTANTIATE_TEST_SUITE_P(Formats, Convert16,
                         testing::Values(Format{DType::bfloat16, 7}, Format{DType::float16, 10}),
                         [](const auto& test) { return std::string(name_of(test.param.dtype)); });

TEST(Convert, RoundToGivesTheNearestStorableValue) {
  EXPECT_EQ(round_to(DType::bfloat16, 257.5F), 258.0F);
  EXPECT_EQ(round_to(DType::float16, 2049.5F), 2050.0F);
  EXPECT_EQ(round_to(DType::float16, 70000.0F), kInfinity);
  EXPECT_EQ(round_to(DType::float32, 0.1F), 0.1F);
}

TEST(Convert, CopiesEqualDtypesBitForBit) {
  const std::array<std::uint16_t, 3> from{0xFFFF, 0x7F81, 0x8000};
  std::array<std::uint16_t, 3> to{};
  convert(from.data(), DType::bfloat16, to.data(), DType::bfloat16, 3);
  EXPECT_EQ(to, from);
}

TEST(Convert, GoesThroughEveryDtypeAtOddAddresses) {
  const std::array<std::int32_t, 4> numbers{-256, 0, 3, 96};
  std::array<std::byte, 17> a{};
  std::array<std::byte, 17> b{};
  std::array<std::int32_t, 4> back{};
  std::memcpy(&a[1], numbers.data(), sizeof(numbers));
  convert(&a[1], DType::int32, &b[1], DType::float16, 4);
  convert(&b[1], DType::float16, &a[1], DType::bfloat16, 4);
  convert(&a[1], DType::bfloat16, &b[1], DType::float32, 4);
  convert(&b[1], DType::float32, back.data(), DType::int32, 4);
  EXPECT_EQ(back, numbers);
}

}  // namespace
}  // namespace onekernel
