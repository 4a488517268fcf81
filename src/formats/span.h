// What all formats of a packed matrix have in common. The host and the device both compile this file.
//
// A tile is spans of 256 columns, which have a block for each warp. A span begins with its side, such as
// scales, and then has its blocks' codes. Only a tile's last span may lack blocks. In a block, lane 4g + q
// has columns 8q to 8q + 7 of row g, so a plain matrix is the format whose sides are empty.
#pragma once

#include "ops/layout.h"

namespace onekernel {

constexpr int kSpanBlocks = kWarps;
constexpr int kSpanColumns = kSpanBlocks * kBlockColumns;
constexpr int kSlotSpans = kSlotColumns / kSpanColumns;

// Sides and blocks are multiples of this, so a slot's worth of a tile is whole cache lines.
constexpr int kSpanUnit = 32;
// Tiles begin at multiples of this.
constexpr int kTileAlignment = 256;
constexpr int kMostSlotTiles = 4;
// A slot takes several tiles up to here. Larger ones would leave the ring too few to pace its copies with.
// Some GPUs without feeders have less than half the shared memory.
ONEKERNEL_SHARED constexpr int most_slot_bytes(bool has_feeders) { return (has_feeders ? 26 : 20) << 10; }

struct Span {
  int side_bytes = 0;
  int block_bytes = kTileRows * kBlockColumns * 2;

  [[nodiscard]] ONEKERNEL_SHARED constexpr int bytes() const {
    return side_bytes + kSpanBlocks * block_bytes;
  }
  // From the beginning of a tile: where the side of a block's span lies, and where its codes do.
  [[nodiscard]] ONEKERNEL_SHARED constexpr long long side_at(long long block) const {
    return block / kSpanBlocks * bytes();
  }
  [[nodiscard]] ONEKERNEL_SHARED constexpr long long codes_at(long long block) const {
    return side_at(block) + side_bytes + block % kSpanBlocks * block_bytes;
  }
  [[nodiscard]] ONEKERNEL_SHARED constexpr long long tile_bytes(long long blocks) const {
    return codes_at(blocks - 1) + block_bytes;
  }
  // In the step kernel, a slot has the same columns of so many tiles. That keeps the feeder's rate of slots
  // what it is for plain weights, and gives a warp independent sums.
  [[nodiscard]] ONEKERNEL_SHARED constexpr int slot_tiles(bool has_feeders) const {
    const int fitting = most_slot_bytes(has_feeders) / (kSlotSpans * bytes());
    return fitting >= kMostSlotTiles ? kMostSlotTiles : fitting >= 2 ? 2 : 1;
  }
  [[nodiscard]] ONEKERNEL_SHARED constexpr int slot_bytes(bool has_feeders) const {
    return slot_tiles(has_feeders) * kSlotSpans * bytes();
  }
};

template <class Count>
ONEKERNEL_SHARED constexpr Count tile_pitch(Count tile_bytes) {
  return (tile_bytes + kTileAlignment - 1) / kTileAlignment * kTileAlignment;
}

// ---- The scaled formats ----

// A side has an entry for each group and row: the scale, and for int4 then an offset. Each is a number of the
// matrix's dtype. A lane's 4-bit codes are one word, and its 8-bit codes two.
ONEKERNEL_SHARED constexpr Span scaled_span(int code_bits, int group, int entry_bytes) {
  const int side = kSpanColumns / group * kTileRows * entry_bytes;
  return {side < kSpanUnit ? kSpanUnit : side, kTileRows * kBlockColumns * code_bits / 8};
}

// ---- Lossless ----

// A side has 16 bits for each row: the least exponent of its window of 16, and below that a bit for each
// block in which the row has a patch. The patches follow, a word each: a weight, and above it its block, lane
// and column. A block has a byte for each weight's sign and mantissa, and then 4 bits for its place in the
// window.
constexpr int kWindowBytes = kTileRows * 2;
constexpr int kMantissaBytes = kTileRows * kBlockColumns;
constexpr unsigned kNoPatch = 0xFFFFFFFFU;

ONEKERNEL_SHARED constexpr Span lossless_span(int patches) {
  return {kWindowBytes + 4 * patches, kMantissaBytes * 3 / 2};
}

}  // namespace onekernel
