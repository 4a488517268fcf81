// bfloat16 in about 12 bits, on the host. lossless.cuh has the other half.
//
// Nearly all exponents in 256 columns of a row lie within 16 of each other. The few others are patches.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace onekernel {

// The room that a span may have for patches, from 12.125 to 13 bits a weight. With more, a side and two
// blocks would not fit in the wide kernel's slot.
inline constexpr std::array kPatchRooms{4, 12, 28, 60};
// For weights that have not been looked at.
constexpr int kUsualPatches = 12;

// Of a plain tile: the most that any of its spans needs.
int count_patches(std::int64_t columns, const std::byte* plain);

// Returns false if a span needs more than `patches`.
bool pack_lossless(int patches, std::int64_t columns, const std::byte* plain, std::byte* tile);

void unpack_lossless(int patches, std::int64_t columns, const std::byte* tile, float* out);

}  // namespace onekernel
