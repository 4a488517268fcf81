#include "emulator/wide_instructions.h"

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

namespace emulator {
namespace {

constexpr unsigned kSquadWarps = 4;
constexpr int kDepth = 16;
constexpr int kWarpRows = 16;

struct ExpectedCopy {
  void* to;
  const void* from;
  unsigned bytes;
};

struct Phase {
  unsigned expected = 0;
  std::vector<ExpectedCopy> copies;
};

struct Wgmma {
  WgmmaForm form{};
  unsigned long long descriptor = 0;
  std::array<float*, kLanes> sums{};
  std::array<std::array<float, kDepth>, kWarpRows> a{};
  std::vector<float> b;  // [kDepth, columns], once it has been read
  int group = 0;
};

struct WideWarp {
  Wgmma next;
  std::deque<Wgmma> under_way;
  int groups = 0;
  std::size_t issued = 0;
  bool is_fenced = false;
};

struct WideBlock {
  std::map<const unsigned long long*, Phase> phases;
  std::array<WideWarp, kLanes> warps;
  std::array<std::vector<std::pair<WgmmaForm, unsigned long long>>, kLanes / kSquadWarps> issued;
};

WideBlock& own_block() {
  static std::map<const char*, WideBlock> blocks;
  return blocks[running.shared];
}
WideWarp& own_wide_warp() { return own_block().warps[running.thread / kLanes]; }

float widen(const WgmmaForm& form, unsigned bits) {
  return (form.is_bfloat16 ? widen_bfloat16 : widen_float16)(static_cast<unsigned short>(bits));
}

// By the canonical layouts of the 128-byte swizzle, which works on the bits of the address.
void read_b(Wgmma& wgmma) {
  const auto bytes_at = [&](int bit) { return static_cast<unsigned>(wgmma.descriptor >> bit & 0x3FFF) << 4; };
  const unsigned start = bytes_at(0);
  const unsigned leading = bytes_at(16);
  const unsigned stride = bytes_at(32);
  if ((wgmma.descriptor & ~0x3FFF'3FFF'3FFFULL) != 1ULL << 62)
    fault("a matrix descriptor has another swizzle than 128 bytes, a base offset or stray bits");
  if (start / 128 % 8 != 0) fault("a matrix begins inside its swizzle's pattern, and has no base offset");
  const auto columns = static_cast<unsigned>(wgmma.form.columns);
  wgmma.b.resize(std::size_t{kDepth} * columns);
  for (unsigned k = 0; k < kDepth; ++k) {
    for (unsigned n = 0; n < columns; ++n) {
      const unsigned plain =
          start + (wgmma.form.transposes_b ? n % 64 * 2 + n / 64 * leading + k % 8 * 128 + k / 8 * stride
                                           : k * 2 + n % 8 * 128 + n / 8 * stride);
      const unsigned offset = (plain ^ (plain >> 3 & 0x70)) - kFirstSharedAddress;
      if (offset >= static_cast<unsigned>(running.shared_bytes)) fault("a wgmma reads out of bounds");
      unsigned short bits = 0;
      std::memcpy(&bits, running.shared + offset, sizeof(bits));
      wgmma.b[k * columns + n] = widen(wgmma.form, bits);
    }
  }
}

void complete(Wgmma& wgmma) {
  if (wgmma.b.empty()) read_b(wgmma);
  for (int row = 0; row < kWarpRows; ++row) {
    for (int first = 0; first < wgmma.form.columns; first += 8) {
      std::array<float, 8> sums{};
      for (int k = 0; k < kDepth; ++k)
        for (int i = 0; i < 8; ++i) sums[i] += wgmma.a[row][k] * wgmma.b[k * wgmma.form.columns + first + i];
      for (int i = 0; i < 8; ++i) wgmma.sums[row % 8 * 4 + i / 2][first / 2 + row / 8 * 2 + i % 2] += sums[i];
    }
  }
}

void issue(Offer* lanes) {
  WideWarp& warp = own_wide_warp();
  if (!warp.is_fenced) fault("a wgmma has no fence before it");
  Wgmma& wgmma = warp.under_way.emplace_back(warp.next);
  wgmma.group = warp.groups;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (std::memcmp(&lanes[lane].words[4], &wgmma.descriptor, sizeof(wgmma.descriptor)) != 0)
      fault("a warp's lanes have different matrix descriptors");
    for (int i = 0; i < 8; ++i)
      wgmma.a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] =
          widen(wgmma.form, lanes[lane].words[i / 2] >> i % 2 * 16);
  }
  auto& of_squad = own_block().issued[running.thread / kLanes / kSquadWarps];
  if (warp.issued == of_squad.size()) of_squad.emplace_back(wgmma.form, wgmma.descriptor);
  const auto& [form, descriptor] = of_squad[warp.issued++];
  if (!form.is(wgmma.form) || descriptor != wgmma.descriptor) fault("a squad's warps issue different wgmmas");
  if (one_in(2)) read_b(wgmma);
}

}  // namespace

void begin_wide_block() { own_block() = {}; }

void expect_bytes(unsigned long long& barrier, unsigned bytes) {
  Phase& phase = own_block().phases[&barrier];
  if (phase.expected != 0) fault("a barrier expects new bytes before the last have landed");
  if (bytes == 0 || bytes >= 1U << 20) fault("a barrier cannot expect that many bytes");
  phase.expected = bytes;
}

// Until it lands, its destination holds neither the old bytes nor the new.
void start_expected_copy(void* to, const void* from, unsigned bytes, unsigned long long& barrier) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from) | bytes) % 16 != 0)
    fault("a bulk copy is misaligned");
  if (!is_allocated(static_cast<const char*>(from), bytes) || !is_allocated(static_cast<char*>(to), bytes))
    fault("a bulk copy is out of bounds");
  own_block().phases[&barrier].copies.push_back({to, from, bytes});
  std::memset(to, kPoison, bytes);
}

void land_expected_copies(unsigned long long& barrier) {
  Phase& phase = own_block().phases[&barrier];
  if (phase.copies.empty() || !one_in(4)) return;
  if (one_in(2)) std::swap(phase.copies.front(), phase.copies.back());
  const ExpectedCopy copy = phase.copies.back();
  phase.copies.pop_back();
  if (copy.bytes > phase.expected) fault("more bytes land than a barrier expects");
  std::memcpy(copy.to, copy.from, copy.bytes);
  phase.expected -= copy.bytes;
  if (phase.expected > 0) return;
  if (!phase.copies.empty()) fault("more bytes land than a barrier expects");
  arrive(barrier);
}

void fence_wgmmas() {
  meet_warp(kSync, {}, [](Offer* /*lanes*/) { own_wide_warp().is_fenced = true; });
}

void start_wgmma(WgmmaForm form, float* sums, uint4 a, unsigned long long descriptor) {
  Wgmma& next = own_wide_warp().next;
  next.form = form;
  next.descriptor = descriptor;
  next.sums[running.thread % kLanes] = sums;
  meet_warp(
      kMma,
      {{a.x, a.y, a.z, a.w, static_cast<unsigned>(descriptor), static_cast<unsigned>(descriptor >> 32)}},
      issue);
}

void group_wgmmas() {
  meet_warp(kSync, {}, [](Offer* /*lanes*/) { ++own_wide_warp().groups; });
}

void wait_for_wgmmas(int pending_groups) {
  // They take a while, in which others may overwrite what they have yet to read.
  for (int turn = 0; turn < 4; ++turn) {
    note_idle();
    yield();
  }
  meet_warp(kSync, {{static_cast<unsigned>(pending_groups)}}, [](Offer* lanes) {
    WideWarp& warp = own_wide_warp();
    const int done = warp.groups - static_cast<int>(lanes->words[0]);
    for (; !warp.under_way.empty() && warp.under_way.front().group < done; warp.under_way.pop_front())
      complete(warp.under_way.front());
    // Other instructions go on to write the operands.
    warp.is_fenced = false;
  });
}

}  // namespace emulator
