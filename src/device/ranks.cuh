// How a rank reaches the others. It only ever writes to their memory, and only reads its own.
#pragma once

#include "device/ptx.cuh"

namespace onekernel::device {

// That rank's copy of something in this one's allocation.
template <class T>
__device__ inline T* copy_on(const Ranks& ranks, int rank, T* own) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(own) + ranks.distances[rank]);
}

// Calls use(copy) for each rank's. With one rank, that costs nothing.
template <int kRanks, class T, class Use>
__device__ __forceinline__ void for_copies(const Ranks& ranks, T* own, Use use) {
#pragma unroll
  for (int rank = 0; rank < kRanks; ++rank) use(kRanks == 1 ? own : copy_on(ranks, rank, own));
}

// Before a result is sent.
__device__ inline void delay_link(const Ranks& ranks) {
  if (ranks.delay_ns == 0) return;
  for (const auto since = static_cast<unsigned>(nanoseconds());
       static_cast<unsigned>(nanoseconds()) - since < ranks.delay_ns;) {
  }
}

// Ranks meet by a roll call: each writes a ticket into its place in every rank's roll. Tickets only grow,
// also from launch to launch, so a roll is never reset and a rank may start at any time.
class RollCall {
 public:
  // `call` is below 65,536.
  __device__ RollCall(const Ranks& ranks, int steps_done, int call)
      : ranks_(ranks),
        ticket_((static_cast<unsigned long long>(ranks.launch) << 32 | steps_done) << 16 | call) {}

  // For a whole warp. It releases all that the warp has seen.
  template <int kRanks>
  __device__ void answer(int lane) const {
    __syncwarp();
    fence_system();
    if (lane < kRanks) store_system(copy_on(ranks_, lane, ranks_.roll + ranks_.own), ticket_);
  }

  // Once that is true for a whole warp, it has acquired what all answers released.
  template <int kRanks>
  [[nodiscard]] __device__ bool has_answer(int lane) const {
    return static_cast<long long>(acquire_system(ranks_.roll + lane % kRanks) - ticket_) >= 0;
  }

 private:
  const Ranks& ranks_;
  unsigned long long ticket_;
};

}  // namespace onekernel::device
