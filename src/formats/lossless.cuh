// bfloat16 in about 12 bits. A block is widened as it is read, since its patches must be read then too.
#pragma once

#include "formats/blocks.cuh"

namespace onekernel::device {

template <int kPatches>
struct Lossless {
  static constexpr Span kSpan = lossless_span(kPatches);
  static constexpr bool kHasPatches = true;

  struct Block {
    uint4 words;
    unsigned window;
    [[nodiscard]] __device__ unsigned witness() const { return words.x; }
  };

  __device__ static Block read(const BlockPlace& place) {
    const unsigned window = reinterpret_cast<const unsigned short*>(place.side)[place.lane / 4U];
    const char* codes = place.codes + (place.index - place.lane) * (kMantissaBytes * 3 / 2 / kLanes);
    const uint2 rest = reinterpret_cast<const uint2*>(codes)[place.lane];
    const unsigned offsets = reinterpret_cast<const unsigned*>(codes + kMantissaBytes)[place.lane];
    const auto pair = [&](unsigned others, unsigned moved) {
      return masked_or<0x807F807FU>(others, moved & 0x07800780U) + (window >> 8) * 0x00800080U;
    };
    const auto turned = [](unsigned word) { return word << 8 | word >> 24; };
    return {{pair(rest.x, offsets << 7), pair(turned(rest.x), offsets << 3), pair(rest.y, offsets >> 1),
             pair(turned(rest.y), offsets >> 5)},
            window};
  }

  __device__ static uint4 widen(const Block& block) { return block.words; }

  __device__ static bool is_patched(const Block& block, const BlockPlace& place) {
    return (block.window & 1U << place.block) != 0;
  }

  __device__ static void patch(Block& block, const BlockPlace& place) {
#pragma unroll 1
    for (int i = 0; i < kPatches; ++i) {
      const unsigned patch = reinterpret_cast<const unsigned*>(place.side + kWindowBytes)[i];
      if (patch == kNoPatch) break;
      // Counted from this lane's first.
      const unsigned column = (patch >> 16) - (place.block * kLanes + place.lane) * 8;
      const unsigned kept = column % 2 == 0 ? 0xFFFF0000U : 0xFFFFU;
      const auto mend = [&](unsigned& word, unsigned pair) {
        if (column / 2 == pair) word = (word & kept) | (twice(patch) & ~kept);
      };
      mend(block.words.x, 0);
      mend(block.words.y, 1);
      mend(block.words.z, 2);
      mend(block.words.w, 3);
    }
  }
};

}  // namespace onekernel::device
