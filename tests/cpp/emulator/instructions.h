// Instructions that are worked out in the emulator, which is optimized while kernels are not. Those of a warp
// follow the fragment layouts of the PTX manual.
#pragma once

#include "emulator/machine.h"

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

// NOLINTBEGIN(*-avoid-c-arrays)
namespace emulator {

enum Instruction : unsigned char { kSync, kShuffle, kVote, kReduce, kMatrices, kTranspose, kMma };

// ---- For a whole warp ----

unsigned shuffle(unsigned word, unsigned from_lane);
unsigned ballot(bool vote);
unsigned largest(unsigned word);
unsigned transpose_8x8(unsigned word);
void mma_bfloat16(float (&c)[4], uint4 a, uint2 b);
void mma_float16(float (&c)[4], uint4 a, uint2 b);

// ---- Conversions ----

float widen_bfloat16(unsigned short bits);
float widen_float16(unsigned short bits);
unsigned round_to_bfloat16(float low, float high);
unsigned round_to_float16(float low, float high);
unsigned multiply_add_bfloat16(unsigned a, unsigned b, unsigned c);
unsigned multiply_add_float16(unsigned a, unsigned b, unsigned c);

// ---- Barriers in shared memory, and bulk copies ----

void init_barrier(unsigned long long& barrier, int arrivals);
void arrive(unsigned long long& barrier);
// Whether the phase of that parity has ended.
bool test_wait(unsigned long long& barrier, unsigned parity);
// It lands, and arrives at the barrier, no sooner than some thread looks at that.
void start_bulk_copy(void* to, const void* from, unsigned bytes, unsigned long long& landed);
// The phase waits for this one too.
void add_bulk_copy(void* to, const void* from, unsigned bytes, unsigned long long& landed);
bool has_bulk_copies();

}  // namespace emulator
// NOLINTEND(*-avoid-c-arrays)
