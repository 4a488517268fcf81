#include "formats/lossless.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "formats/packing.h"
#include "support/random.h"

namespace onekernel::testing {
namespace {

constexpr std::uint16_t kOne = 0x3F80;

class PlainTile {
 public:
  PlainTile(std::int64_t columns, std::uint16_t weight)
      : columns_(columns), weights_(kTileRows * padded_depth(columns)) {
    for (int row = 0; row < kTileRows; ++row)
      for (int column = 0; column < columns; ++column) at(row, column) = weight;
  }

  std::uint16_t& at(int row, int column) { return weights_[packed_index(row, column, columns_)]; }
  [[nodiscard]] int patches() const { return count_patches(columns_, bytes()); }

  // Whether it fits that room, and then comes back bit for bit.
  [[nodiscard]] ::testing::AssertionResult round_trips(int room) const {
    const Packing packing{.coding = Coding::lossless, .patches = room};
    std::vector<std::byte> tile(tile_bytes(packing, DType::bfloat16, columns_));
    if (!pack_lossless(room, columns_, bytes(), tile.data()))
      return ::testing::AssertionFailure() << "no room";
    std::vector<float> out(weights_.size());
    unpack_tile(packing, DType::bfloat16, columns_, tile.data(), out.data());
    for (int row = 0; row < kTileRows; ++row) {
      for (int column = 0; column < padded_depth(columns_); ++column) {
        const std::int64_t i = packed_index(row, column, columns_);
        if (column < columns_ ? std::bit_cast<std::uint32_t>(out[i]) != std::uint32_t{weights_[i]} << 16
                              : !std::isfinite(out[i]))
          return ::testing::AssertionFailure() << "row " << row << ", column " << column << " is " << out[i];
      }
    }
    return ::testing::AssertionSuccess();
  }

 private:
  [[nodiscard]] const std::byte* bytes() const { return reinterpret_cast<const std::byte*>(weights_.data()); }

  std::int64_t columns_;
  std::vector<std::uint16_t> weights_;
};

TEST(Lossless, EveryBitPatternComesBackFromAWindow) {
  constexpr int kColumns = (1 << 16) / kTileRows;
  PlainTile tile(kColumns, 0);
  for (int pattern = 0; pattern < 1 << 16; ++pattern)
    tile.at(pattern / kColumns, pattern % kColumns) = pattern;
  EXPECT_EQ(tile.patches(), 0);
  EXPECT_TRUE(tile.round_trips(kPatchRooms.front()));
}

TEST(Lossless, EveryBitPatternComesBackFromAPatch) {
  constexpr int kEach = 32;
  Random random(1);
  for (int first = 0; first < 1 << 16; first += kEach) {
    // The others' exponent is far from these.
    PlainTile tile(kSpanColumns - 3, first ^ 0x4000);
    for (int i = 0; i < kEach; ++i) tile.at(random.below(kTileRows), 7 * i + random.below(7)) = first + i;
    ASSERT_EQ(tile.patches(), kEach);
    ASSERT_TRUE(tile.round_trips(kPatchRooms.back())) << first;
  }
}

TEST(Lossless, AWindowHoldsSixteenExponents) {
  PlainTile tile(40, kOne);
  tile.at(3, 39) = kOne - (15 << 7);
  EXPECT_EQ(tile.patches(), 0);
  tile.at(3, 0) = kOne - (16 << 7);
  EXPECT_EQ(tile.patches(), 1);
  EXPECT_TRUE(tile.round_trips(4));
}

TEST(Lossless, AnOutlierIsAPatchAndDoesNotMakePatchesOfTheRest) {
  PlainTile tile(600, kOne);
  tile.at(0, 0) = 0x7F80;
  tile.at(1, 599) = 0x7FC1;
  tile.at(1, 598) = 0x8000;
  EXPECT_EQ(tile.patches(), 2);
  EXPECT_TRUE(tile.round_trips(4));
}

TEST(Lossless, ASpanWithMorePatchesThanRoomIsNotPacked) {
  PlainTile tile(2 * kSpanColumns, kOne);
  for (int row = 0; row < 4; ++row) tile.at(row, 1) = tile.at(row, kSpanColumns) = 0;
  EXPECT_TRUE(tile.round_trips(4));
  tile.at(7, 2 * kSpanColumns - 1) = 1;
  EXPECT_FALSE(tile.round_trips(4));
  EXPECT_TRUE(tile.round_trips(12));
}

}  // namespace
}  // namespace onekernel::testing
