// Every piece of inline PTX, once, with the ordering that it gives.
#pragma once

#include "device/arguments.h"

namespace onekernel::device {

constexpr unsigned kAllLanes = 0xFFFFFFFFU;

// Which thread this is. Each task asks anew, and the read is volatile: else the compiler computes every
// task's addresses ahead of the loop over tasks, and spills them.
struct Thread {
  int index;
  int lane;
  // In a form that the compiler knows all lanes to share. Branching on anything else makes it guard every
  // later shuffle and mma against a divided warp.
  int warp;

  __device__ Thread() {
    unsigned id;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
    __builtin_assume(id < kBlockThreads);
    index = static_cast<int>(id);
    lane = static_cast<int>(id % kLanes);
    warp = __shfl_sync(kAllLanes, index / kLanes, 0);
    __builtin_assume(warp >= 0);
  }
};

// Orders all memory accesses among the threads that run tasks.
__device__ inline void sync_task_threads() { asm volatile("bar.sync 1, %0;" ::"n"(kTaskThreads) : "memory"); }

// Each must be run by a whole group of four warps.
__device__ inline void take_task_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kTaskRegisters));
}
__device__ inline void keep_service_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kServiceRegisters));
}

__device__ inline long long nanoseconds() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// ---- Global memory ----

// Reads 2, 4, 8 or 16 bytes from L2, never from a stale L1. It orders nothing, and each word is a read of
// its own.
template <int kBytes>
__device__ inline void load_relaxed(unsigned* to, const void* from) {
  if constexpr (kBytes == 2) {
    asm volatile("ld.relaxed.gpu.global.u16 %0, [%1];" : "=r"(to[0]) : "l"(from) : "memory");
  } else if constexpr (kBytes == 4) {
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(to[0]) : "l"(from) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.relaxed.gpu.global.v2.u32 {%0,%1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "l"(from)
                 : "memory");
  } else {
    static_assert(kBytes == 16);
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from)
                 : "memory");
  }
}

// The same if it is `wanted`, and else zeros. It has no branch, which would keep the old words alive. Only
// eight bytes, the usual size, are worth leaving out.
template <int kBytes>
__device__ inline void load_relaxed_if(bool wanted, unsigned* to, const void* from) {
  if constexpr (kBytes == 8) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0; mov.u32 %0, 0; mov.u32 %1, 0;"
        "@p ld.relaxed.gpu.global.v2.u32 {%0,%1}, [%2]; }"
        : "=r"(to[0]), "=r"(to[1])
        : "l"(from), "r"(wanted ? 1 : 0)
        : "memory");
  } else {
    load_relaxed<kBytes>(to, from);
  }
}

__device__ inline unsigned load_relaxed(const void* from) {
  unsigned word;
  load_relaxed<4>(&word, from);
  return word;
}

__device__ inline uint4 load_relaxed_vector(const void* from) {
  unsigned words[4];
  load_relaxed<16>(words, from);
  return {words[0], words[1], words[2], words[3]};
}

// The same for memory that does not change during the launch. It is volatile only so that it is issued
// where it stands, ahead of a wait, and not where its result is first used.
template <int kBytes>
__device__ inline void load_constant(unsigned* to, const void* from) {
  if constexpr (kBytes == 2) {
    asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(to[0]) : "l"(from));
  } else if constexpr (kBytes == 4) {
    asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.global.nc.v2.u32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  } else {
    static_assert(kBytes == 16);
    asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  }
}

// Asks for a multiple of 16 aligned bytes to be brought into L2. It orders nothing, and changes no result.
__device__ inline void prefetch(const void* from, unsigned bytes) {
  if constexpr (kHasFeeders) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
  } else {
#pragma unroll 4
    for (unsigned at = 0; at < bytes; at += 128)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(from) + at) : "memory");
  }
}

// Another SM sees the whole word or none of it. It orders nothing.
__device__ inline void store_relaxed(void* to, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

// Likewise for each of the two.
__device__ inline void store_pair(void* to, unsigned first, unsigned second) {
  asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1,%2};" ::"l"(to), "r"(first), "r"(second) : "memory");
}

// Whoever acquires the new count sees all that this thread wrote or had synchronised with.
__device__ inline void release_increment(unsigned* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

__device__ inline unsigned load_acquire(const unsigned* counter) {
  unsigned count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

// The same for a word of 64 bits, which is read and written whole.
__device__ inline void store_release(unsigned long long* to, unsigned long long word) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}
__device__ inline unsigned long long load_acquire(const unsigned long long* from) {
  unsigned long long word;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}

// ---- Memory that the host or another GPU uses too ----

// A word at a time, with no ordering.
__device__ inline unsigned load_system(const void* from) {
  unsigned word;
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}
__device__ inline unsigned long long load_both_system(const void* from) {
  unsigned long long word;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}
// Each word is a read of its own.
template <int kBytes>
__device__ inline void load_system(unsigned* to, const void* from) {
  if constexpr (kBytes == 2) {
    asm volatile("ld.relaxed.sys.global.u16 %0, [%1];" : "=r"(to[0]) : "l"(from) : "memory");
  } else if constexpr (kBytes == 4) {
    to[0] = load_system(from);
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.relaxed.sys.global.v2.u32 {%0,%1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "l"(from)
                 : "memory");
  } else {
    static_assert(kBytes == 16);
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from)
                 : "memory");
  }
}
__device__ inline void store_pair_system(void* to, unsigned first, unsigned second) {
  asm volatile("st.relaxed.sys.global.v2.u32 [%0], {%1,%2};" ::"l"(to), "r"(first), "r"(second) : "memory");
}
__device__ inline void store_system(int* to, int word) {
  asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}
__device__ inline void store_system(unsigned long long* to, unsigned long long word) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}

// Later reads see all that was written before the release of this word.
__device__ inline int acquire_system(const int* from) {
  int word;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}
__device__ inline unsigned long long acquire_system(const unsigned long long* from) {
  unsigned long long word;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}

// Everyone sees this thread's earlier writes before any that follow from its later ones.
__device__ inline void fence_system() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

// ---- Barriers in shared memory, and bulk copies ----

using Barrier = unsigned long long;

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ inline void init_barrier(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals)
               : "memory");
}

// Makes this thread's writes to shared memory, such as new barriers, visible to the copy engine.
__device__ inline void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Between ordinary accesses to any memory and those of bulk copies and wgmmas.
__device__ inline void fence_proxies() { asm volatile("fence.proxy.async;" ::: "memory"); }

// Zero, once the reads that `words_read` was computed from have returned. The compiler cannot know it.
__device__ inline unsigned zero_after(unsigned words_read) { return words_read & (gridDim.y - 1); }

// One arrival for a whole warp, once the reads that `words_read` was computed from have returned. An arrival
// does not wait for earlier reads by itself. While they queue behind global loads, a bulk copy that it lets
// in can overtake them, and a proxy fence would wait for the global loads too.
__device__ inline void arrive_as_warp(Barrier& barrier, unsigned words_read) {
  const unsigned zero = zero_after(words_read);
  __syncwarp();
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; @p mbarrier.arrive.shared.b64 _, [%0]; }" ::"r"(
                   shared_address(&barrier) + zero)
               : "memory");
}

// The same for one thread.
__device__ inline void arrive_after(Barrier& barrier, unsigned words_read) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&barrier) + zero_after(words_read))
               : "memory");
}

// Whether the phase of that parity has ended, after sleeping on it for a short time at most. If so, it
// acquires what the arrivals released and what the phase's copy wrote.
__device__ inline bool try_wait(Barrier& barrier, unsigned parity) {
  unsigned ended;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(ended)
               : "r"(shared_address(&barrier)), "r"(parity)
               : "memory");
  return ended != 0;
}

// The same, but it never sleeps.
__device__ inline bool test_wait(Barrier& barrier, unsigned parity) {
  unsigned ended;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(ended)
               : "r"(shared_address(&barrier)), "r"(parity)
               : "memory");
  return ended != 0;
}

// For data that is read once: it leaves L2 before activations, keys and values do.
__device__ inline unsigned long long streaming_policy() {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// For data that all workers read.
__device__ inline unsigned long long sharing_policy() {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// Starts a copy to shared memory, which counts as one arrival at `landed` once it has.
__device__ inline void start_bulk_copy(void* to, const void* from, unsigned bytes, Barrier& landed,
                                       unsigned long long policy) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], %4;" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&landed)), "l"(policy)
      : "memory");
}

// Starts a copy of one constant word to shared memory, for this thread alone.
__device__ inline void start_word_copy(unsigned& to, const unsigned* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&to)), "l"(from) : "memory");
}
__device__ inline void wait_for_word_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Starts to copy 16 aligned bytes that are read once, if they are `wanted`.
__device__ inline void start_streaming_copy_if(bool wanted, void* to, const void* from) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0;"
      "@p cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2; }" ::"r"(shared_address(to)),
      "l"(from), "l"(streaming_policy()), "r"(wanted ? 1 : 0)
      : "memory");
}

// Makes a group of the small copies that this thread has started since the last one. It may be empty.
__device__ inline void group_small_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Until all of this thread's groups but the latest kPending have landed.
template <int kPending>
__device__ inline void wait_for_small_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// A warp reads four 8 by 8 matrices of 16-bit numbers from shared memory. Lane 8m + i says where line i of
// matrix m lies. Lane 4g + q gets, in word m, numbers 2q and 2q + 1 of line g; or if kTransposed, number g of
// lines 2q and 2q + 1.
template <bool kTransposed>
__device__ inline uint4 load_matrices(unsigned address) {
  uint4 words;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(address)
                 : "memory");
  }
  return words;
}

// ---- Arithmetic ----

// Two floats to one word, the first in its low half. A NaN becomes 0x7FFF.
__device__ inline unsigned round_to_bfloat16(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
__device__ inline unsigned round_to_float16(float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
__device__ inline float widen_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Exactly 1 at 0, and exactly 0 far below it.
__device__ inline float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// These keep a NaN, as PyTorch does.
__device__ inline float max_or_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
__device__ inline float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }

// c [16, 8] += a [16, 16] times b [16, 8], across a warp. Lane 4g + q holds two neighbours in each word:
//   a: (g, 2q), (g + 8, 2q), (g, 2q + 8), (g + 8, 2q + 8), along the row
//   b: (2q, g), (2q + 8, g), down the column
//   c: (g, 2q), (g, 2q + 1), (g + 8, 2q), (g + 8, 2q + 1), one float each
__device__ inline void mma_bfloat16(float (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}
__device__ inline void mma_float16(float (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Transposes 8 by 8 16-bit numbers, of which lane 4g + q holds (g, 2q) and (g, 2q + 1).
__device__ inline unsigned transpose_8x8(unsigned word) {
  unsigned transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(word));
  return transposed;
}

}  // namespace onekernel::device
