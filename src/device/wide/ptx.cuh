// The inline PTX that only the wide kernel uses.
#pragma once

#include "device/ptx.cuh"

namespace onekernel::device::wide {

// One arrival, after which the phase also waits for copies of so many bytes.
__device__ inline void expect_bytes(Barrier& landed, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&landed)), "r"(bytes)
               : "memory");
}

__device__ inline void start_expected_copy(void* to, const void* from, unsigned bytes, Barrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&landed))
      : "memory");
}

// Starts to copy 16 aligned bytes from L2, or to write zeros instead.
__device__ inline void start_small_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

// Orders all memory accesses among the four warps of a squad.
__device__ inline void sync_squad(int squad) {
  asm volatile("bar.sync %0, 128;" ::"r"(2 + squad) : "memory");
}

// ---- wgmma: a squad multiplies 64 rows in its registers with lines in shared memory ----

// Those lines have 128 bytes, in which the 16-byte piece p of line l lies at p ^ l % 8. Line 0 is aligned to
// 1024 bytes, and `first` may point into it.
__device__ inline unsigned long long describe_lines(const void* first) {
  constexpr unsigned long long kEightLines = 1024 >> 4;
  return (shared_address(first) & 0x3FFFF) >> 4 | kEightLines << 16 | kEightLines << 32 | 1ULL << 62;
}

// Before the first wgmma that uses registers which other instructions have written.
template <int kCount, int kOperands>
__device__ inline void begin_wgmmas(float (&sums)[kCount], uint4 (&operands)[kOperands]) {
#pragma unroll
  for (uint4& a : operands) asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
#ifndef ONEKERNEL_NO_WGMMA
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
}

// Waits until this warp's have read their operands and written their sums.
template <int kCount>
__device__ inline void end_wgmmas(float (&sums)[kCount]) {
#ifndef ONEKERNEL_NO_WGMMA
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#endif
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): an asm statement takes only literals
#define ONEKERNEL_32_NAMES \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24," \
  "%25,%26,%27,%28,%29,%30,%31"
#define ONEKERNEL_128_NAMES ONEKERNEL_32_NAMES "," \
  "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54," \
  "%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77," \
  "%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100," \
  "%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118," \
  "%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define ONEKERNEL_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define ONEKERNEL_16(i) ONEKERNEL_4(i), ONEKERNEL_4(i + 4), ONEKERNEL_4(i + 8), ONEKERNEL_4(i + 12)
#define ONEKERNEL_32(i) ONEKERNEL_16(i), ONEKERNEL_16(i + 16)
#define ONEKERNEL_WGMMA_64(type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" ONEKERNEL_32_NAMES "}, " \
               "{%32,%33,%34,%35}, %36, 1, 1, 1, %37;" \
               : ONEKERNEL_32(0) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(kLinesAreDepth ? 1 : 0))
#define ONEKERNEL_WGMMA_256(type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" ONEKERNEL_128_NAMES "}, " \
               "{%128,%129,%130,%131}, %132, 1, 1, 1, 0;" \
               : ONEKERNEL_32(0), ONEKERNEL_32(32), ONEKERNEL_32(64), ONEKERNEL_32(96) \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

// Starts c [64, kColumns] += a [64, 16] times b [16, kColumns]. Each warp has 16 rows, with `a` and every
// four of `c` as in an mma. A line of b is a column, or else one of the 16 along the depth.
template <bool kIsBfloat16, int kColumns, bool kLinesAreDepth = false>
__device__ __forceinline__ void wgmma(float* c, uint4 a, unsigned long long b) {
  static_assert(kColumns == 64 || (kColumns == 256 && !kLinesAreDepth));
#ifdef ONEKERNEL_NO_WGMMA
  // Each warp reads all of b for itself, 16 columns at a time.
  const unsigned lane = threadIdx.x % kLanes;
  const unsigned first = static_cast<unsigned>(b & 0x3FFF) << 4;
#pragma unroll
  for (int i = 0; i < kColumns / 16; ++i) {
    const unsigned line = kLinesAreDepth ? lane % 16 : 16 * i + lane / 16 * 8 + lane % 8;
    const unsigned piece = kLinesAreDepth ? 2 * i + lane / 16 : first / 16 % 8 + lane / 8 % 2;
    const uint4 words =
        load_matrices<kLinesAreDepth>(first / 128 * 128 + line * 128 + (piece ^ lane % 8) * 16);
    auto* sums = reinterpret_cast<float (*)[4]>(c + 8 * i);
    (kIsBfloat16 ? mma_bfloat16 : mma_float16)(sums[0], a, {words.x, words.y});
    (kIsBfloat16 ? mma_bfloat16 : mma_float16)(sums[1], a, {words.z, words.w});
  }
#else
  if constexpr (kColumns == 64 && kIsBfloat16) ONEKERNEL_WGMMA_64("bf16");
  if constexpr (kColumns == 64 && !kIsBfloat16) ONEKERNEL_WGMMA_64("f16");
  if constexpr (kColumns == 256 && kIsBfloat16) ONEKERNEL_WGMMA_256("bf16");
  if constexpr (kColumns == 256 && !kIsBfloat16) ONEKERNEL_WGMMA_256("f16");
#endif
}

}  // namespace onekernel::device::wide
