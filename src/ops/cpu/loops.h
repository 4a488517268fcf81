// The loops behind Kernels. A function's instruction set cannot be a template argument, so the file that
// includes this one first defines ONEKERNEL_TARGET as the attribute for it. `Simd` supplies:
//
//   Floats, Words                  vectors of float and of std::uint32_t
//   kSums                          how many vectors of sums fit in registers beside their operands
//   widen<DType>(bytes)            a vector of that dtype's elements, as floats
//   multiply_add(a, b, c)          rounded in one way everywhere: a compiler's own fusing can vary by loop
#pragma once

#include <algorithm>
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

constexpr int kLineBytes = 64;
// The processor's own prefetcher stops at each 4 KiB. Much further, and lines leave the cache before use.
constexpr int kPrefetchBytes = 2048;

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

  // Takes the tokens in groups of Tokens, and what is left in smaller ones. The tile comes from memory once.
  template <int Tokens>
  ONEKERNEL_TARGET static void multiply_tile(const std::byte* tile, std::int64_t depth, const float* inputs,
                                             int tokens, float* out, std::int64_t out_pitch) {
    constexpr int kRows = std::min(kTileRows, Simd::kSums / Tokens);
    for (; tokens >= Tokens; tokens -= Tokens, inputs += Tokens * depth, out += Tokens * out_pitch)
      for (int r = 0; r < kTileRows; r += kRows)
        products<kRows, Tokens, true>(tile + r * kBlockRowBytes, depth, inputs, out + r, out_pitch);
    if constexpr (Tokens > 1) multiply_tile<Tokens / 2>(tile, depth, inputs, tokens, out, out_pitch);
  }

  ONEKERNEL_TARGET static void multiply(const std::byte* matrix, std::int64_t tiles, std::int64_t depth,
                                        const float* inputs, int tokens, float* out) {
    for (std::int64_t row = 0; row < tiles * kTileRows; row += kTileRows)
      multiply_tile<4>(matrix + row * depth * kSize, depth, inputs, tokens, out + row, tiles * kTileRows);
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
ONEKERNEL_TARGET std::uint32_t read_words(const std::byte* memory, std::int64_t bytes, int streams) {
  typename Simd::Words sums{};
  const std::int64_t part = bytes / streams;
  for (std::int64_t done = 0; done < part; done += kReadUnit) {
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* unit = memory + stream * part + done;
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
