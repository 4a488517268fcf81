// fp8, int4 and fp4. Their codes lie so that shifts and masks make them 16-bit floats, two at a time.
#pragma once

#include "formats/blocks.cuh"

namespace onekernel::device {

// A lane's entry in a side.
template <class Entry, int kGroup>
__device__ __forceinline__ Entry side_entry(const BlockPlace& place) {
  const unsigned column = place.block * kBlockColumns + (kGroup < kBlockColumns ? place.lane % 4 * 8 : 0);
  return reinterpret_cast<const Entry*>(place.side)[column / kGroup * kTileRows + place.lane / 4U];
}

// For each of a word's two numbers.
template <class T>
__device__ __forceinline__ unsigned times(unsigned a, unsigned b) {
  constexpr unsigned kMinusZeros = 0x80008000U;
  return multiply_add(T{}, a, b, kMinusZeros);
}

// Two of 2 to that power.
template <class T>
constexpr __device__ unsigned powers_of_two(int exponent) {
  return ((T::kBias + exponent) << T::kMantissaBits) * 0x00010001U;
}

template <class T, int kGroup>
struct Fp8 {
  static constexpr Span kSpan = scaled_span(8, kGroup, 2);
  static constexpr bool kHasPatches = false;

  struct Block {
    uint2 codes;
    unsigned short scale;
    [[nodiscard]] __device__ unsigned witness() const { return codes.x | scale; }
  };

  __device__ static Block read(const BlockPlace& place) {
    return {reinterpret_cast<const uint2*>(place.codes)[place.index],
            side_entry<unsigned short, kGroup>(place)};
  }

  __device__ static uint4 widen(const Block& block) {
    constexpr int kShift = 11 - T::kMantissaBits;
    const auto pair = [&](unsigned high_bytes) {
      const unsigned bits =
          masked_or<(0x7F007F00U >> kShift)>(high_bytes >> kShift, high_bytes & 0x80008000U);
      return times<T>(bits, twice(block.scale));
    };
    return {pair(block.codes.x), pair(block.codes.x << 8), pair(block.codes.y), pair(block.codes.y << 8)};
  }
};

// What int4 and fp4 share.
template <class Entry, int kGroup>
struct Nibbles {
  static constexpr Span kSpan = scaled_span(4, kGroup, sizeof(Entry));
  static constexpr bool kHasPatches = false;
  static constexpr unsigned kLowest = 0x000F000FU;

  struct Block {
    unsigned codes;
    Entry entry;
    [[nodiscard]] __device__ unsigned witness() const { return codes | entry; }
  };

  __device__ static Block read(const BlockPlace& place) {
    return {reinterpret_cast<const unsigned*>(place.codes)[place.index], side_entry<Entry, kGroup>(place)};
  }

  // `pair` takes a word whose halves end with two neighbours' codes.
  template <class Pair>
  __device__ static uint4 pairs_of(const Block& block, Pair pair) {
    return {pair(block.codes), pair(block.codes >> 4), pair(block.codes >> 8), pair(block.codes >> 12)};
  }
};

template <class T, int kGroup, class Base = Nibbles<unsigned, kGroup>>
struct Int4 : Base {
  // A code becomes the last bits of a number whose spacing is 1, and the offset leaves its level exactly.
  __device__ static uint4 widen(const typename Base::Block& block) {
    return Base::pairs_of(block, [&](unsigned codes) {
      const unsigned numbers = masked_or<Base::kLowest>(codes, powers_of_two<T>(T::kMantissaBits));
      const unsigned levels = multiply_add(T{}, numbers, powers_of_two<T>(0), twice<1>(block.entry));
      return times<T>(levels, twice(block.entry));
    });
  }
};

template <class T, int kGroup, class Base = Nibbles<unsigned short, kGroup>>
struct Fp4 : Base {
  // A product puts one copy of a code at the sign, and one at the exponent's end. In float16 they would meet,
  // so there the sign is moved on its own. A scale may be too large to make up for the bias too.
  __device__ static uint4 widen(const typename Base::Block& block) {
    constexpr int kShift = T::kMantissaBits - 1;
    constexpr unsigned kSizes = 0x00070007U << kShift;
    return Base::pairs_of(block, [&](unsigned codes) {
      const unsigned bits = kShift <= 8
                                ? (codes & Base::kLowest) * (1U << 12 | 1U << kShift) & (0x80008000U | kSizes)
                                : masked_or<kSizes>(codes << kShift, codes << 12 & 0x80008000U);
      return times<T>(times<T>(bits, powers_of_two<T>(T::kBias - 1)), twice(block.entry));
    });
  }
};

}  // namespace onekernel::device
