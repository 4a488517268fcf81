// The wide kernel: one block on each SM takes a chunk of a prompt through the stages that fill the KV cache.
//
// A generated kernel has dispatch(), which runs a body by number, kRanks, kHasRoutes, kHasFormats and
// kReadsGiven.
#pragma once

#include "ops/experts/wide.cuh"
#include "ops/matmul/wide.cuh"

namespace onekernel::device::wide {

template <class Body>
__device__ __forceinline__ void run_task(const Arguments& arguments, const Binder& binder,
                                         Progress& progress) {
  Body::Operator::run(Task<Body>(arguments, binder), progress);
}

template <class Kernel>
__device__ __forceinline__ void run_block(const Arguments& arguments) {
  if (threadIdx.x == 0) {
    Control& shared = control();
    for (int slot = 0; slot < kWideSlots; ++slot) {
      init_barrier(shared.full[slot], 1);
      init_barrier(shared.empty[slot], kWarps);
    }
    fence_for_copies();
    shared.step = {arguments.ids, {arguments.first_position}, {arguments.first_position, arguments.pages}};
    shared.given_up = 0;
    if constexpr (Kernel::kHasRoutes) shared.is_feeding_experts = 0;
    if constexpr (Kernel::kReadsGiven) shared.given = arguments.given;
  }
  __syncthreads();
  const auto record = [&](int stage) { return arguments.stages + 1LL * stage * arguments.stage_words; };
  if (const Thread thread; thread.warp < kWarps) {
    take_task_registers();
    Progress progress;
#pragma unroll 1
    for (int stage = 0; stage < arguments.stage_count; ++stage) {
      const int body = __shfl_sync(kAllLanes, static_cast<int>(__ldg(record(stage) + kStageBody)), 0);
      // Until they get here, the other ranks may have another use for the output's memory.
      const auto meet_if_sending = [&](int call) {
        if constexpr (Kernel::kRanks > 1)
          if (__any_sync(kAllLanes, __ldg(record(stage) + kStageSends) != 0))
            meet_ranks<Kernel::kRanks>(arguments, call);
      };
      meet_if_sending(2 * stage);
      Kernel::dispatch(body, arguments, Binder{record(stage)}, progress);
      progress.meet(arguments, Thread());
      meet_if_sending(2 * stage + 1);
    }
  } else {
    keep_service_registers();
    if (thread.warp != kWarps) return;
    unsigned slots = 0;
#pragma unroll 1
    for (int stage = 0; stage < arguments.stage_count; ++stage) {
      if (Kernel::kHasRoutes && __ldg(record(stage) + kStageExperts) > 0) {
        feed_experts<Kernel>(arguments, record(stage), thread.lane, slots);
      } else {
        feed_matmul<Kernel>(arguments, record(stage), thread.lane, slots);
      }
    }
  }
}

}  // namespace onekernel::device::wide
