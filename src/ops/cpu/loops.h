// The loops behind Kernels. A function's instruction set cannot be a template argument, so the file that
// includes this one first defines ONEKERNEL_TARGET as the attribute for it. `Simd` supplies:
//
//   Floats, Words                  vectors of float and of std::uint32_t
//   kSums                          how many vectors of sums fit in registers beside their operands
//   kTokens                        how many tokens share a weight while it is in a register
//   kPrefetchesStreams             whether one token's weights are prefetched into L2, which a Xeon needs
//   widen<DType>(bytes)            a vector of that dtype's elements, as floats
//   multiply_add(a, b, c)          rounded in one way everywhere: a compiler's own fusing can vary by loop
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/cpu/kernels.h"
#include "ops/layout.h"

#ifndef ONEKERNEL_TARGET
#define ONEKERNEL_TARGET
#endif

// A vector type loses its attributes as the argument of std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel::cpu {
// Each file's copy has other attributes, so they must stay apart.
namespace {  // NOLINT(*-build-namespaces,cert-dcl59-cpp,misc-anonymous-namespace-in-header)

// The processor's own prefetcher stops at each 4 KiB. Much further, and lines leave the cache before use.
constexpr int kPrefetchBytes = 2048;
// A core gets a third more from memory when its prefetcher follows several runs of addresses at once. With
// more than this they get in each other's way.
constexpr int kStreams = 4;

template <class Simd, DType Stored>
struct Loops {
  using Floats = typename Simd::Floats;
  static constexpr std::int64_t kLanes = sizeof(Floats) / sizeof(float);
  static constexpr std::int64_t kSize = size_of(Stored);
  static constexpr std::int64_t kBlockRowBytes = kBlockColumns * kSize;

  ONEKERNEL_TARGET static Floats load(const float* from) {
    Floats vector;
    std::memcpy(&vector, from, sizeof(vector));
    return vector;
  }

  // Adds the halves of a vector until one number is left.
  template <std::int64_t Lanes = kLanes, class Vector>
  ONEKERNEL_TARGET static float total(Vector vector) {
    if constexpr (Lanes == 4) {
      return (vector[0] + vector[2]) + (vector[1] + vector[3]);
    } else if constexpr (Lanes == 8) {
      return total<4>(__builtin_shufflevector(vector, vector, 0, 1, 2, 3) +
                      __builtin_shufflevector(vector, vector, 4, 5, 6, 7));
    } else {
      return total<8>(__builtin_shufflevector(vector, vector, 0, 1, 2, 3, 4, 5, 6, 7) +
                      __builtin_shufflevector(vector, vector, 8, 9, 10, 11, 12, 13, 14, 15));
    }
  }

  // Rows times tokens, with all sums in registers. A row's blocks are those of a tile if it is Packed.
  template <int Rows, int Tokens, bool Packed>
  ONEKERNEL_TARGET static void products(const std::byte* rows, std::int64_t depth, const float* inputs,
                                        float* out, std::int64_t out_pitch) {
    const std::int64_t row_bytes = Packed ? kBlockRowBytes : depth * kSize;
    Floats sums[Rows][Tokens] = {};
    for (std::int64_t block = 0; block < depth; block += kBlockColumns) {
      if constexpr (Packed)
        for (int at = 0; at < Rows * kBlockRowBytes; at += kLineBytes)
          __builtin_prefetch(rows + kPrefetchBytes + at);
#pragma GCC unroll 1
      for (std::int64_t column = 0; column < kBlockColumns; column += kLanes) {
        Floats input[Tokens];
#pragma GCC unroll 16
        for (int t = 0; t < Tokens; ++t) input[t] = load(inputs + t * depth + block + column);
#pragma GCC unroll 16
        for (int r = 0; r < Rows; ++r) {
          const Floats weights = Simd::template widen<Stored>(rows + r * row_bytes + column * kSize);
#pragma GCC unroll 16
          for (int t = 0; t < Tokens; ++t) sums[r][t] = Simd::multiply_add(weights, input[t], sums[r][t]);
        }
      }
      rows += (Packed ? kTileRows : 1) * kBlockRowBytes;
    }
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 16
      for (int t = 0; t < Tokens; ++t) out[t * out_pitch + r] = total(sums[r][t]);
  }

  // Takes the tokens in groups of Tokens, and what is left in a smaller one. The tile comes from memory once.
  template <int Tokens>
  ONEKERNEL_TARGET static void multiply_tile(const std::byte* tile, std::int64_t depth, const float* inputs,
                                             int tokens, float* out, std::int64_t out_pitch) {
    constexpr int kRows = std::min<int>(kTileRows, std::bit_floor<unsigned>(Simd::kSums / Tokens));
    for (; tokens >= Tokens; tokens -= Tokens, inputs += Tokens * depth, out += Tokens * out_pitch)
      for (int r = 0; r < kTileRows; r += kRows)
        products<kRows, Tokens, true>(tile + r * kBlockRowBytes, depth, inputs, out + r, out_pitch);
    if constexpr (Tokens > 1) multiply_tile<Tokens - 1>(tile, depth, inputs, tokens, out, out_pitch);
  }

  // One token times kStreams tiles that are `apart` rows from each other. Only memory limits this, so it
  // takes a cache line from each tile in turn, and the sums wait in the cache. Their order is that of
  // `products`.
  ONEKERNEL_TARGET static void multiply_streams(const std::byte* tile, std::int64_t apart, std::int64_t depth,
                                                const float* input, float* out) {
    Floats sums[kTileRows][kStreams] = {};
    for (std::int64_t block = 0; block < depth; block += kBlockColumns) {
#pragma GCC unroll 1
      for (int r = 0; r < kTileRows; ++r, tile += kBlockRowBytes) {
#pragma GCC unroll 16
        for (int s = 0; s < kStreams; ++s) {
          if constexpr (Simd::kPrefetchesStreams)
            __builtin_prefetch(tile + s * apart * depth * kSize + kPrefetchBytes, 0, 2);
          Floats sum = sums[r][s];
#pragma GCC unroll 16
          for (std::int64_t column = 0; column < kBlockColumns; column += kLanes)
            sum =
                Simd::multiply_add(Simd::template widen<Stored>(tile + (s * apart * depth + column) * kSize),
                                   load(input + block + column), sum);
          sums[r][s] = sum;
        }
      }
    }
    for (int s = 0; s < kStreams; ++s)
      for (int r = 0; r < kTileRows; ++r) out[s * apart + r] = total(sums[r][s]);
  }

  ONEKERNEL_TARGET static void multiply(const std::byte* matrix, std::int64_t tiles, std::int64_t depth,
                                        const float* inputs, int tokens, float* out) {
    const std::int64_t apart = tokens == 1 ? tiles / kStreams * kTileRows : 0;
    for (std::int64_t row = 0; row < apart; row += kTileRows)
      multiply_streams(matrix + row * depth * kSize, apart, depth, inputs, out + row);
    for (std::int64_t row = apart * kStreams; row < tiles * kTileRows; row += kTileRows)
      multiply_tile<Simd::kTokens>(matrix + row * depth * kSize, depth, inputs, tokens, out + row,
                                   tiles * kTileRows);
  }

  ONEKERNEL_TARGET static void dot_rows(const std::byte* rows, std::int64_t count, std::int64_t depth,
                                        const float* input, float* out) {
    constexpr int kRows = 8;
    std::int64_t r = 0;
    for (; r + kRows <= count; r += kRows)
      products<kRows, 1, false>(rows + r * depth * kSize, depth, input, out + r, 0);
    for (; r < count; ++r) products<1, 1, false>(rows + r * depth * kSize, depth, input, out + r, 0);
  }

  ONEKERNEL_TARGET static void add_rows(const std::byte* rows, std::int64_t count, std::int64_t depth,
                                        const float* factors, float* sums) {
    constexpr int kVectors = kBlockColumns / kLanes;
    for (std::int64_t block = 0; block < depth; block += kBlockColumns) {
      Floats held[kVectors];
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) held[v] = load(sums + block + v * kLanes);
      for (std::int64_t r = 0; r < count; ++r) {
        const Floats factor = factors[r] - Floats{};  // in every lane
        const std::byte* row = rows + (r * depth + block) * kSize;
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v)
          held[v] =
              Simd::multiply_add(Simd::template widen<Stored>(row + v * kLanes * kSize), factor, held[v]);
      }
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const Floats sum = held[v];
        std::memcpy(sums + block + v * kLanes, &sum, sizeof(sum));
      }
    }
  }
};

template <class Simd>
ONEKERNEL_TARGET std::uint32_t read_words(const std::byte* memory, std::int64_t bytes, int streams,
                                          bool prefetch) {
  typename Simd::Words sums{};
  const std::int64_t part = bytes / streams;
  for (std::int64_t done = 0; done < part; done += kReadUnit) {
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* unit = memory + stream * part + done;
      if (prefetch)
        for (int at = 0; at < kReadUnit; at += kLineBytes) __builtin_prefetch(unit + kPrefetchBytes + at);
      for (std::size_t at = 0; at < kReadUnit; at += sizeof(sums)) {
        typename Simd::Words words;
        std::memcpy(&words, unit + at, sizeof(words));
        sums += words;
      }
    }
  }
  std::uint32_t sum = 0;
  for (std::size_t lane = 0; lane < sizeof(sums) / sizeof(sum); ++lane) sum += sums[lane];
  return sum;
}

template <class Simd, DType Stored>
constexpr Kernels kKernels{Loops<Simd, Stored>::multiply, Loops<Simd, Stored>::dot_rows,
                           Loops<Simd, Stored>::add_rows, read_words<Simd>};

template <class Simd>
Kernels make_kernels(DType dtype) {
  if (dtype == DType::bfloat16) return kKernels<Simd, DType::bfloat16>;
  return dtype == DType::float16 ? kKernels<Simd, DType::float16> : kKernels<Simd, DType::float32>;
}

}  // namespace
}  // namespace onekernel::cpu
// NOLINTEND(*-avoid-c-arrays)
