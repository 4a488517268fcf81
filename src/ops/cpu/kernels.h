// The CPU's inner loops, built once for each instruction set. The order of every sum depends on the length
// of a row and on the instruction set alone, so results do not change with how rows or tokens are grouped.
#pragma once

#include <cstddef>
#include <cstdint>

#include "onekernel/dtype.h"

namespace onekernel::cpu {

// A processor that has one also has those before it.
enum class Instructions : std::uint8_t { portable, avx2, avx512 };

// The widest that this processor has.
Instructions best_instructions();

// Every `depth` is a multiple of kBlockColumns, and is also the distance from one row to the next.
struct Kernels {
  // out[token * tiles * kTileRows + row] = the product of that row of a packed matrix and that token's input.
  void (*multiply)(const std::byte* matrix, std::int64_t tiles, std::int64_t depth, const float* inputs,
                   int tokens, float* out);
  // out[row] = the product of that plain row and the input.
  void (*dot_rows)(const std::byte* rows, std::int64_t count, std::int64_t depth, const float* input,
                   float* out);
  // Adds factors[row] times each plain row to `sums`, first row first.
  void (*add_rows)(const std::byte* rows, std::int64_t count, std::int64_t depth, const float* factors,
                   float* sums);
  // Does as little with memory as will make it be read: returns the sum of its 32-bit words. It follows
  // `streams` equal parts of it at once, each a whole number of kReadUnit bytes.
  std::uint32_t (*read)(const std::byte* memory, std::int64_t bytes, int streams, bool prefetch);
};

constexpr int kLineBytes = 64;
constexpr int kReadUnit = 2 * kLineBytes;

// For matrices and rows of a floating-point `dtype`. The processor must have the instructions.
Kernels kernels_for(Instructions instructions, DType dtype);

// Each is in a file of its own. Only x86-64 has the last two.
Kernels portable_kernels(DType dtype);
Kernels avx2_kernels(DType dtype);
Kernels avx512_kernels(DType dtype);

}  // namespace onekernel::cpu
