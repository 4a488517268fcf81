// How the matmuls take weights from shared memory. A format has
//   kSpan;
//   Block, what a lane keeps of one. Zeros stand for zero weights, and witness() depends on all its reads;
//   read(place), and widen(block), which gives the lane's eight weights in the matrix's dtype;
//   kHasPatches, and if so is_patched(block, place) and patch(block, place).
// None of them may fault on garbage, which is what a slot has past a task's last tile.
#pragma once

#include "device/dtypes.cuh"
#include "formats/span.h"

namespace onekernel::device {

// Where a lane finds its part of a block.
struct BlockPlace {
  const char* side;
  int block;  // in its span
  int lane;
  // The blocks that are here lie one after another, and this is its index among all their lanes.
  const char* codes;
  int index;
  bool exists = true;
};

// Of a warp's block, in a span that is all there.
template <class Format>
__device__ __forceinline__ BlockPlace place_in(const void* span, const Thread& thread, bool exists = true) {
  constexpr int kSideBytes = Format::kSpan.side_bytes;
  const char* side = static_cast<const char*>(span);
  return {side, thread.warp, thread.lane, side + kSideBytes, thread.index, exists};
}

// Reads block i from place_of(i). What it returns depends on all those reads.
template <class Format, int kCount, class PlaceOf>
__device__ __forceinline__ unsigned read_blocks(typename Format::Block (&blocks)[kCount], PlaceOf place_of) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    blocks[i] = place_of(i).exists ? Format::read(place_of(i)) : typename Format::Block{};
  if constexpr (Format::kHasPatches) {
    // One branch for all, which few take.
    bool any = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) any |= Format::is_patched(blocks[i], place_of(i));
    if (__builtin_expect(any, 0)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        if (Format::is_patched(blocks[i], place_of(i))) Format::patch(blocks[i], place_of(i));
    }
  }
  unsigned words_read = 0;
#pragma unroll
  for (const auto& block : blocks) words_read |= block.witness();
  return words_read;
}

struct Plain {
  static constexpr Span kSpan{};
  static constexpr bool kHasPatches = false;

  struct Block {
    uint4 words;
    [[nodiscard]] __device__ unsigned witness() const { return words.x; }
  };

  __device__ static Block read(const BlockPlace& place) {
    return {reinterpret_cast<const uint4*>(place.codes)[place.index]};
  }
  __device__ static uint4 widen(const Block& block) { return block.words; }
};

}  // namespace onekernel::device
