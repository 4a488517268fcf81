#include "emulator/instructions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <utility>

// NOLINTBEGIN(*-avoid-c-arrays)
namespace emulator {
namespace {

unsigned lane() { return running.thread % kLanes; }

// Each lane's share of the product replaces its operands.
template <float (*kWiden)(unsigned short)>
void multiply(Offer* lanes) {
  std::array<std::array<float, 16>, 16> left{};
  std::array<std::array<float, 8>, 16> right{};
  for (int from = 0; from < kLanes; ++from) {
    for (int i = 0; i < 12; ++i) {
      const int word = i / 2;
      const float number = kWiden(static_cast<unsigned short>(lanes[from].words[word] >> i % 2 * 16));
      const int k = from % 4 * 2 + i % 2;
      (word < 4 ? left[from / 4 + word % 2 * 8][k + word / 2 * 8] : right[k + word % 2 * 8][from / 4]) =
          number;
    }
  }
  for (int row = 0; row < 16; ++row) {
    std::array<float, 8> sums{};
    for (int k = 0; k < 16; ++k)
      for (int column = 0; column < 8; ++column) sums[column] += left[row][k] * right[k][column];
    for (int column = 0; column < 8; ++column)
      lanes[row % 8 * 4 + column / 2].words[row / 8 * 2 + column % 2] = std::bit_cast<unsigned>(sums[column]);
  }
}

void mma(float (&c)[4], uint4 a, uint2 b, void (*multiply)(Offer*)) {
  const Offer& product = meet_warp(kMma, {{a.x, a.y, a.z, a.w, b.x, b.y}}, multiply)[lane()];
  for (int i = 0; i < 4; ++i) c[i] += std::bit_cast<float>(product.words[i]);
}

template <float (*kWiden)(unsigned short)>
float fused(unsigned short a, unsigned short b, unsigned short c) {
  return kWiden(a) * kWiden(b) + kWiden(c);
}

struct Barrier {
  std::int16_t arrivals;
  std::int16_t pending;
  unsigned phase;
};

struct BulkCopy {
  void* to;
  const void* from;
  unsigned bytes;
};

std::multimap<const unsigned long long*, BulkCopy>& bulk_copies() {
  static std::multimap<const unsigned long long*, BulkCopy> under_way;
  return under_way;
}

}  // namespace

unsigned shuffle(unsigned word, unsigned from_lane) {
  return meet_warp(kShuffle, {{word}})[from_lane % kLanes].words[0];
}

unsigned ballot(bool vote) {
  const auto gather = [](Offer* lanes) {
    for (int from = 1; from < kLanes; ++from) lanes->words[0] |= lanes[from].words[0] << from;
  };
  return meet_warp(kVote, {{vote ? 1U : 0U}}, gather)->words[0];
}

unsigned largest(unsigned word) {
  const auto reduce = [](Offer* lanes) {
    for (const Offer& offer : std::span(lanes, kLanes))
      lanes->words[0] = std::max(lanes->words[0], offer.words[0]);
  };
  return meet_warp(kReduce, {{word}}, reduce)->words[0];
}

unsigned transpose_8x8(unsigned word) {
  const Offer* lanes = meet_warp(kTranspose, {{word}});
  const unsigned column = lane() / 4;
  const auto number = [&](unsigned row) {
    return lanes[row * 4 + column / 2].words[0] >> column % 2 * 16 & 0xFFFF;
  };
  return number(lane() % 4 * 2) | number(lane() % 4 * 2 + 1) << 16;
}

void mma_bfloat16(float (&c)[4], uint4 a, uint2 b) { mma(c, a, b, multiply<widen_bfloat16>); }
void mma_float16(float (&c)[4], uint4 a, uint2 b) { mma(c, a, b, multiply<widen_float16>); }

float widen_bfloat16(unsigned short bits) { return std::bit_cast<float>(unsigned{bits} << 16); }

float widen_float16(unsigned short bits) {
  const unsigned sign = (bits & 0x8000U) << 16;
  const unsigned rest = (bits & 0x7FFFU) << 13;
  return rest >= 0x0F800000U ? std::bit_cast<float>(sign | rest | 0x7F800000U)
                             : std::bit_cast<float>(sign | rest) * 0x1p112F;
}

unsigned round_to_bfloat16(float low, float high) {
  const auto nearest = [](float x) {
    const auto bits = std::bit_cast<unsigned>(x);
    return std::isnan(x) ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16 & 1)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;
}

unsigned round_to_float16(float low, float high) {
  const auto nearest = [](float x) -> unsigned {
    return std::isnan(x) ? 0x7FFFU : std::bit_cast<unsigned short>(static_cast<_Float16>(x));
  };
  return nearest(low) | nearest(high) << 16;
}

// A float holds these products exactly, and the sums that kernels take.
unsigned multiply_add_bfloat16(unsigned a, unsigned b, unsigned c) {
  return round_to_bfloat16(fused<widen_bfloat16>(a, b, c), fused<widen_bfloat16>(a >> 16, b >> 16, c >> 16));
}
unsigned multiply_add_float16(unsigned a, unsigned b, unsigned c) {
  return round_to_float16(fused<widen_float16>(a, b, c), fused<widen_float16>(a >> 16, b >> 16, c >> 16));
}

void init_barrier(unsigned long long& barrier, int arrivals) {
  const auto count = static_cast<std::int16_t>(arrivals);
  barrier = std::bit_cast<unsigned long long>(Barrier{count, count, 0});
}

void arrive(unsigned long long& barrier) {
  auto state = std::bit_cast<Barrier>(barrier);
  if (state.pending <= 0) fault("a barrier is used before it is set up");
  if (--state.pending == 0) state = {state.arrivals, state.arrivals, state.phase + 1};
  barrier = std::bit_cast<unsigned long long>(state);
}

bool test_wait(unsigned long long& barrier, unsigned parity) {
  if (const auto found = bulk_copies().find(&barrier); found != bulk_copies().end() && one_in(16)) {
    std::memcpy(found->second.to, found->second.from, found->second.bytes);
    bulk_copies().erase(found);
    arrive(barrier);
  }
  if (std::bit_cast<Barrier>(barrier).phase % 2 != parity) return true;
  note_idle();
  yield();
  return false;
}

// Until it lands, its destination holds neither the old bytes nor the new.
void start_bulk_copy(void* to, const void* from, unsigned bytes, unsigned long long& landed) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from) | bytes) % 16 != 0)
    fault("a bulk copy is misaligned");
  if (!is_allocated(static_cast<const char*>(from), bytes) || !is_allocated(static_cast<char*>(to), bytes))
    fault("a bulk copy is out of bounds");
  bulk_copies().emplace(&landed, BulkCopy{to, from, bytes});
  if (std::cmp_greater(bulk_copies().count(&landed), std::bit_cast<Barrier>(landed).pending))
    fault("a barrier has more bulk copies than it expects");
  std::memset(to, kPoison, bytes);
}

void add_bulk_copy(void* to, const void* from, unsigned bytes, unsigned long long& landed) {
  auto state = std::bit_cast<Barrier>(landed);
  ++state.pending;
  landed = std::bit_cast<unsigned long long>(state);
  start_bulk_copy(to, from, bytes, landed);
}

bool has_bulk_copies() { return !bulk_copies().empty(); }

}  // namespace emulator
// NOLINTEND(*-avoid-c-arrays)
