#include "ops/cpu/kernels.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "base/convert.h"
#include "ops/layout.h"

namespace onekernel::cpu {
namespace {

using Floats = std::vector<float>;

class KernelsTest : public ::testing::TestWithParam<std::tuple<Instructions, DType>> {
 protected:
  void SetUp() override {
    const Instructions instructions = std::get<0>(GetParam());
    if (instructions > best_instructions()) GTEST_SKIP() << "this processor lacks these instructions";
    kernels = kernels_for(instructions, dtype);
  }

  Floats draw(std::int64_t count) {
    Floats values(count);
    for (float& value : values) value = round_to(dtype, std::normal_distribution<float>()(random));
    return values;
  }

  [[nodiscard]] std::vector<std::byte> stored(const Floats& values) const {
    std::vector<std::byte> bytes(values.size() * size_of(dtype));
    convert(values.data(), DType::float32, bytes.data(), dtype, std::ssize(values));
    return bytes;
  }

  DType dtype = std::get<1>(GetParam());
  Kernels kernels{};
  std::mt19937 random{1};
};

// In any order, a float32 sum of n products is off by at most n roundings of the sum of their magnitudes.
template <class Product>
void expect_sum(float got, std::int64_t count, Product product) {
  double sum = 0;
  double magnitude = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    sum += product(i);
    magnitude += std::fabs(product(i));
  }
  EXPECT_NEAR(got, sum, static_cast<double>(count) * 0x1p-24 * magnitude);
}

TEST_P(KernelsTest, MultiplyMatchesPlainLoopsWithTheSameBitsAtEveryWidth) {
  constexpr std::int64_t kTiles = 11;
  constexpr std::int64_t kRows = kTiles * kTileRows;
  for (const std::int64_t depth : {32, 96, 576}) {
    const Floats matrix = draw(kRows * depth);
    const std::vector<std::byte> bytes = stored(matrix);
    const Floats inputs = draw(kMaxWidth * depth);
    Floats alone(kMaxWidth * kRows);
    for (int token = 0; token < kMaxWidth; ++token) {
      kernels.multiply(bytes.data(), kTiles, depth, &inputs[token * depth], 1, &alone[token * kRows]);
      for (int row = 0; row < kRows; ++row)
        expect_sum(alone[token * kRows + row], depth, [&](std::int64_t i) {
          return double{matrix[packed_index(row, i, depth)]} * inputs[token * depth + i];
        });
    }
    for (int width = 2; width <= kMaxWidth; ++width) {
      Floats together(width * kRows);
      kernels.multiply(bytes.data(), kTiles, depth, inputs.data(), width, together.data());
      EXPECT_EQ(together, Floats(alone.begin(), alone.begin() + width * kRows)) << width;
    }
  }
}

TEST_P(KernelsTest, DotRowsMatchesPlainLoopsHoweverTheRowsAreGrouped) {
  constexpr std::int64_t kRows = 19;
  constexpr std::int64_t kDepth = 96;
  const Floats rows = draw(kRows * kDepth);
  const std::vector<std::byte> bytes = stored(rows);
  const Floats input = draw(kDepth);
  Floats together(kRows);
  kernels.dot_rows(bytes.data(), kRows, kDepth, input.data(), together.data());
  for (int row = 0; row < kRows; ++row) {
    expect_sum(together[row], kDepth,
               [&](std::int64_t i) { return double{rows[row * kDepth + i]} * input[i]; });
    float alone = 0;
    kernels.dot_rows(&bytes[row * kDepth * size_of(dtype)], 1, kDepth, input.data(), &alone);
    EXPECT_EQ(alone, together[row]);
  }
}

TEST_P(KernelsTest, AddRowsMatchesPlainLoopsHoweverTheRowsAreGrouped) {
  constexpr std::int64_t kRows = 19;
  constexpr std::int64_t kDepth = 96;
  const Floats rows = draw(kRows * kDepth);
  const std::vector<std::byte> bytes = stored(rows);
  const Floats factors = draw(kRows);
  Floats together(kDepth);
  kernels.add_rows(bytes.data(), kRows, kDepth, factors.data(), together.data());
  for (int column = 0; column < kDepth; ++column)
    expect_sum(together[column], kRows,
               [&](std::int64_t i) { return double{rows[i * kDepth + column]} * factors[i]; });
  Floats in_turn(kDepth);
  for (int row = 0; row < kRows; ++row)
    kernels.add_rows(&bytes[row * kDepth * size_of(dtype)], 1, kDepth, &factors[row], in_turn.data());
  EXPECT_EQ(in_turn, together);
}

TEST_P(KernelsTest, WidensDenormalsInfinitiesAndNans) {
  constexpr std::int64_t kCount = 1 << 16;
  // Every 16-bit pattern. As float32, the same bytes are half as many values of every kind.
  std::vector<std::uint16_t> patterns(kCount);
  std::iota(patterns.begin(), patterns.end(), 0);
  const std::int64_t count = kCount * 2 / size_of(dtype);
  Floats want(count);
  convert(patterns.data(), dtype, want.data(), DType::float32, count);
  Floats got(count);
  const float one = 1;
  kernels.add_rows(std::as_bytes(std::span(patterns)).data(), 1, count, &one, got.data());
  for (int i = 0; i < count; ++i)
    ASSERT_TRUE(std::isnan(want[i]) ? std::isnan(got[i]) : got[i] == want[i]) << i;
}

TEST_P(KernelsTest, ThePlainReadTouchesEveryWordOnce) {
  std::vector<std::uint32_t> words(24 * kReadUnit / 4);
  for (std::uint32_t& word : words) word = random();
  for (const int streams : {1, 2, 4, 8})
    EXPECT_EQ(
        kernels.read(std::as_bytes(std::span(words)).data(), std::ssize(words) * 4, streams, streams < 4),
        std::accumulate(words.begin(), words.end(), 0U));
}

std::string name(const ::testing::TestParamInfo<KernelsTest::ParamType>& test) {
  const std::array<std::string, 3> names{"portable_", "avx2_", "avx512_"};
  return names.at(static_cast<int>(std::get<0>(test.param))) + std::string(name_of(std::get<1>(test.param)));
}

INSTANTIATE_TEST_SUITE_P(
    Paths, KernelsTest,
    ::testing::Combine(::testing::Values(Instructions::portable, Instructions::avx2, Instructions::avx512),
                       ::testing::Values(DType::bfloat16, DType::float16, DType::float32)),
    name);

}  // namespace
}  // namespace onekernel::cpu
