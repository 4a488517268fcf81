#pragma once

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <thread>

namespace onekernel {

// The processors that this thread may run on, which can be fewer than the machine has.
inline int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed{};
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace onekernel
