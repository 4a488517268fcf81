// Barriers in shared memory, and copies to and from it.
#pragma once

#include "device/ptx/threads.cuh"

namespace onekernel::device {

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

// Likewise for 1 to kMost copies, which begin so many bytes apart and count as one arrival together.
template <unsigned kMost>
__device__ __forceinline__ void start_bulk_copies(unsigned count, void* to, unsigned to_pitch,
                                                  const char* from, unsigned from_pitch, unsigned bytes,
                                                  Barrier& landed, unsigned long long policy) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&landed)),
               "r"(count * bytes)
               : "memory");
#pragma unroll
  for (unsigned i = 0; i < kMost; ++i) {
    if (i > 0 && i >= count) break;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
        "[%3], %4;" ::"r"(shared_address(to) + i * to_pitch),
        "l"(from + i * from_pitch), "r"(bytes), "r"(shared_address(&landed)), "l"(policy)
        : "memory");
  }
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

}  // namespace onekernel::device
