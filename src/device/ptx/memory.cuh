// Global memory.
#pragma once

#include "device/arguments.h"

namespace onekernel::device {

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

}  // namespace onekernel::device
