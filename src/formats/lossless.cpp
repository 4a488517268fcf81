#include "formats/lossless.h"

#include <algorithm>
#include <bit>

#include "base/util.h"
#include "formats/octets.h"
#include "formats/span.h"

namespace onekernel {
namespace {

constexpr int kWindow = 16;
constexpr int kExponents = 256;
constexpr std::uint32_t kSignsAndMantissas = 0x807F807F;

// One row of a span, and the window that holds most of its exponents.
struct SpanRow {
  std::array<std::uint16_t, kSpanColumns> weights;
  int columns;
  std::uint8_t least = 0;
  int patches = 0;

  // Padding repeats the first weight, and so widens no window.
  // NOLINTNEXTLINE(*-member-init): the weights are filled
  ONEKERNEL_INLINED SpanRow(const std::byte* plain, std::int64_t tile_columns, std::int64_t first, int row)
      : columns(static_cast<int>(std::min<std::int64_t>(tile_columns - first, kSpanColumns))) {
    for (int column = 0; column < columns; column += kBlockColumns)
      std::memcpy(&weights[column], plain + 2 * packed_index(row, first + column, tile_columns),
                  std::size_t{2} * kBlockColumns);
    std::fill(weights.begin() + columns, weights.end(), weights[0]);
    std::int16_t smallest = kExponents;
    std::int16_t largest = 0;
    for (int i = 0; i < kSpanColumns; ++i) {
      const std::int16_t own = exponent(i);
      smallest = own < smallest ? own : smallest;
      largest = own > largest ? own : largest;
    }
    least = std::max(largest - (kWindow - 1), 0);
    if (smallest >= least) return;
    for (int i = 0; i < columns; ++i) patches += is_patch(i) ? 1 : 0;
    if (patches > 1) leave_out_outliers();
  }

  [[nodiscard]] ONEKERNEL_INLINED std::uint8_t exponent(int i) const { return weights[i] >> 7 & 0xFF; }
  [[nodiscard]] ONEKERNEL_INLINED std::uint8_t offset(int i) const { return exponent(i) - least; }
  [[nodiscard]] ONEKERNEL_INLINED bool is_patch(int i) const { return offset(i) >= kWindow; }

  void leave_out_outliers() {
    std::array<int, kExponents + 1> below{};
    for (int i = 0; i < columns; ++i) ++below[exponent(i) + 1];
    for (int i = 0; i < kExponents; ++i) below[i + 1] += below[i];
    for (int from = 0; from + kWindow <= kExponents; ++from) {
      const int outside = columns - (below[from + kWindow] - below[from]);
      if (outside >= patches) continue;
      patches = outside;
      least = from;
    }
  }
};

// `codes` is where its span's first block begins. Padding gets the window's least exponent, which is finite.
ONEKERNEL_INLINED inline void pack_blocks(const SpanRow& from, int row, std::byte* codes) {
  std::array<std::uint8_t, kSpanColumns> offsets{};
  for (int i = 0; i < kSpanColumns; ++i) offsets[i] = from.offset(i);
  std::fill(offsets.begin() + from.columns, offsets.end(), 0);
  // The second pair of weights in a word has the bits that the first leaves.
  std::array<std::uint32_t, kSpanColumns / 4> mantissas{};
  for (std::size_t i = 0; i < mantissas.size(); ++i)
    mantissas[i] = (load_as<std::uint32_t>(&from.weights[4 * i]) & kSignsAndMantissas) |
                   std::rotr(load_as<std::uint32_t>(&from.weights[4 * i + 2]) & kSignsAndMantissas, 8);
  for (std::int64_t first = 0; first < from.columns; first += kBlockColumns) {
    std::memcpy(codes + std::int64_t{row} * kBlockColumns, &mantissas[first / 4], kBlockColumns);
    for (std::int64_t quad = 0; quad < 4; ++quad)
      store_as(codes + kMantissaBytes + 4 * (std::int64_t{4} * row + quad),
               word_of_nibbles(load_as<std::uint64_t>(&offsets[first + quad * kOctet])));
    codes += lossless_span(0).block_bytes;
  }
}

}  // namespace

int count_patches(std::int64_t columns, const std::byte* plain) {
  int most = 0;
  with_wide_vectors([&]() ONEKERNEL_INLINED {
    for (std::int64_t first = 0; first < columns; first += kSpanColumns) {
      int patches = 0;
      for (int row = 0; row < kTileRows; ++row) patches += SpanRow(plain, columns, first, row).patches;
      most = std::max(most, patches);
    }
  });
  return most;
}

bool pack_lossless(int patches, std::int64_t columns, const std::byte* plain, std::byte* tile) {
  const Span span = lossless_span(patches);
  bool fits = true;
  with_wide_vectors([&]() ONEKERNEL_INLINED {
    for (std::int64_t first = 0; first < columns; first += kSpanColumns, tile += span.bytes()) {
      std::int64_t used = 0;
      for (int row = 0; row < kTileRows; ++row) {
        const SpanRow from(plain, columns, first, row);
        if (fits = used + from.patches <= patches; !fits) return;
        pack_blocks(from, row, tile + span.side_bytes);
        unsigned window = from.least << 8U;
        for (int i = 0; from.patches > 0 && i < from.columns; ++i) {
          if (!from.is_patch(i)) continue;
          window |= 1U << i / kBlockColumns;
          const auto place = static_cast<std::uint32_t>(packed_index(row, i, kSpanColumns));
          store_as(tile + kWindowBytes + 4 * used++, place << 16 | from.weights[i]);
        }
        store_as(tile + std::int64_t{2} * row, static_cast<std::uint16_t>(window));
      }
      for (; used < patches; ++used) store_as(tile + kWindowBytes + 4 * used, kNoPatch);
    }
  });
  return fits;
}

void unpack_lossless(int patches, std::int64_t columns, const std::byte* tile, float* out) {
  const Span span = lossless_span(patches);
  const std::int64_t blocks = ceil_div(columns, kBlockColumns);
  with_wide_vectors([&]() ONEKERNEL_INLINED {
    for (std::int64_t block = 0; block < blocks; ++block) {
      const std::byte* side = tile + span.side_at(block);
      const std::byte* codes = tile + span.codes_at(block);
      float* to = out + block * kBlockOctets * kOctet;
      for (std::int64_t lane = 0; lane < kBlockOctets; ++lane) {
        const std::uint32_t least = load_as<std::uint16_t>(side + lane / 4 * 2) >> 8U;
        const auto low = load_as<std::uint32_t>(codes + 8 * lane);
        const auto high = load_as<std::uint32_t>(codes + 8 * lane + 4);
        const WordOctet words{low, low, low, low, high, high, high, high};
        // Each is rotated until its weight has the upper half.
        const WordOctet turned =
            words << WordOctet{16, 0, 24, 8, 16, 0, 24, 8} | words >> WordOctet{16, 0, 8, 24, 16, 0, 8, 24};
        const WordOctet exponents =
            nibbles_of(load_as<std::uint32_t>(codes + kMantissaBytes + 4 * lane)) + least;
        store_as(to + lane * kOctet, (turned & 0x807F0000U) | exponents << 23);
      }
    }
  });
  for (std::int64_t block = 0; block < blocks; block += kSpanBlocks) {
    for (std::int64_t i = 0; i < patches; ++i) {
      const auto patch = load_as<std::uint32_t>(tile + span.side_at(block) + kWindowBytes + 4 * i);
      if (patch == kNoPatch) break;
      store_as(out + block * kBlockOctets * kOctet + (patch >> 16), patch << 16);
    }
  }
}

}  // namespace onekernel
