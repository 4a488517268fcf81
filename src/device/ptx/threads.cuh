// Threads, their registers and the clock.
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

}  // namespace onekernel::device
