#include "formats/scaled.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/levels.h"
#include "formats/quantise.h"
#include "onekernel/error.h"
#include "support/errors.h"
#include "support/formats.h"

namespace onekernel::testing {
namespace {

constexpr std::array kScaled{Coding::fp8, Coding::int4, Coding::fp4};
constexpr std::array kFloatTypes{DType::bfloat16, DType::float16, DType::float32};

// Row-major again.
std::vector<float> packed_and_unpacked(const Packing& packing, DType dtype, std::int64_t columns,
                                       const CodedRows& codes) {
  const auto rows = static_cast<int>(std::ssize(codes.codes) / columns);
  std::vector<std::byte> tile(tile_bytes(packing, dtype, columns));
  for (int row = 0; row < rows; ++row)
    pack_scaled(packing, dtype, columns, codes, row, tile.data(), row, "w");
  std::vector<float> plain(kTileRows * padded_depth(columns));
  unpack_tile(packing, dtype, columns, tile.data(), plain.data());
  EXPECT_TRUE(std::ranges::all_of(plain, [](float weight) { return std::isfinite(weight); }));
  std::vector<float> values;
  for (int row = 0; row < rows; ++row)
    for (int column = 0; column < columns; ++column)
      values.push_back(plain[packed_index(row, column, columns)]);
  return values;
}

TEST(Scaled, AWeightIsItsLevelTimesItsScaleRoundedToTheDtype) {
  Random random(1);
  for (const Coding coding : kScaled) {
    for (const DType dtype : kFloatTypes) {
      for (int group = kLeastGroup; group <= kLargestGroup; group *= 2) {
        const std::int64_t columns = random.between(1, 700);
        // The least reaches float16's denormals.
        const CodedRows codes = random_codes(random, {coding, group}, dtype, random.between(5, kTileRows),
                                             columns, random.pick({100.0F, 0.1F, 0.0003F}));
        EXPECT_EQ(packed_and_unpacked({coding, group}, dtype, columns, codes),
                  dequantised(codes, {coding, group}, dtype, columns))
            << name_of(coding) << " in " << name_of(dtype) << ", groups of " << group;
      }
    }
  }
}

TEST(Scaled, ASmallFp8ScaleKeepsItsPrecisionInFloat16) {
  constexpr float kScale = 0x1.554p-21F;
  EXPECT_EQ(packed_and_unpacked({Coding::fp8, 128}, DType::float16, 1, {{0x78}, {kScale}}),
            std::vector{256 * kScale});
}

TEST(Scaled, FourBitsWithGroupsOf128TakeFourAndAQuarterBits) {
  EXPECT_EQ(tile_bytes({Coding::int4, 128}, DType::bfloat16, 4096), 4096 * 4.25);
  EXPECT_EQ(tile_bytes({Coding::fp8, 128}, DType::bfloat16, 4096), 4096 * 8.125);
}

TEST(Scaled, CodesAndScalesThatAreNoFiniteNumbersAreRefusedByName) {
  const auto refused = [](Coding coding, const CodedRows& codes, const char* message) {
    return throws<InputError>([&] { packed_and_unpacked({coding, 32}, DType::float16, 2, codes); }, message);
  };
  EXPECT_TRUE(refused(Coding::fp8, {{0, 0xFF}, {1}}, "w has a code that is no fp8 number"));
  EXPECT_TRUE(refused(Coding::fp4, {{16, 0}, {1}}, "w has a code that is no fp4 number"));
  EXPECT_TRUE(refused(Coding::fp8, {{0, 0}, {std::nanf("")}}, "w has a scale of nan"));
  EXPECT_TRUE(refused(Coding::int4, {{0, 0}, {5000}, {0}}, "w has a scale of 5000"));
  EXPECT_TRUE(refused(Coding::int4, {{0, 0}, {1}, {17}}, "w has a zero point of 17"));
  EXPECT_TRUE(refused(Coding::int4, {{0, 0}, {1}}, "too few codes or scales for w"));
}

TEST(Quantise, EachWeightGetsTheNearestLevel) {
  constexpr int kGroup = 32;
  Random random(2);
  std::vector<float> row(1000);
  for (float& weight : row) weight = std::ldexp(random.uniform(-1, 1), -random.below(random.pick({2, 20})));
  // Groups of zeros and of one sign.
  std::fill_n(row.begin(), kGroup, 0.0F);
  for (int i = kGroup; i < 2 * kGroup; ++i) row[i] = std::fabs(row[i]);
  for (const Coding coding : kScaled) {
    for (const DType dtype : kFloatTypes) {
      CodedRows codes;
      quantise_row({coding, kGroup}, dtype, row, codes, "w");
      ASSERT_EQ(codes.codes.size(), row.size());
      for (std::size_t i = 0; i < row.size(); ++i) {
        const float scale = codes.scales[i / kGroup];
        const int zero = coding == Coding::int4 ? codes.zeros[i / kGroup] : 0;
        const auto error = [&](int code) {
          return std::fabs((double{level_of(coding, code)} - zero) * scale - row[i]);
        };
        double least = std::numeric_limits<double>::infinity();
        for (int code = 0; code < (coding == Coding::fp8 ? 256 : 16); ++code)
          least = std::fmin(least, error(code));
        ASSERT_LE(error(codes.codes[i]), least + 0x1p-22 * std::fabs(row[i]))
            << name_of(coding) << " at " << i;
        // A weight is at most 1, and the levels are this far apart there.
        ASSERT_LE(least, coding == Coding::fp8 ? 16.0 / 448 : coding == Coding::int4 ? 0.08 : 1.0 / 6);
      }
    }
  }
}

TEST(Quantise, AWeightThatIsNotFiniteIsRefusedByName) {
  for (const float fault : {std::nanf(""), -std::numeric_limits<float>::infinity()}) {
    CodedRows codes;
    const std::vector<float> row{1, 2, fault};
    EXPECT_TRUE(
        throws<InputError>([&] { quantise_row({Coding::int4, 128}, DType::bfloat16, row, codes, "w"); },
                           "w has a number that is not finite"));
  }
}

}  // namespace
}  // namespace onekernel::testing
