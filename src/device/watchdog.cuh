// One thread of each worker watches the others, so that their waits need no clock and no failure path.
#pragma once

#include "device/ranks.cuh"
#include "device/shared.cuh"

namespace onekernel::device {

// How soon it notices news from the host or the end of the launch.
constexpr unsigned kWatchIntervalNs = 4000;
// A longer gap between two looks means that the whole kernel was switched out, and does not count.
constexpr long long kLongestGapNs = 1000000;
// Without a watchdog, a look at another worker's data is taken to last this long.
constexpr long long kLookNs = 300;
// After standing still for this long, a worker looks whether another has failed.
constexpr long long kSuspiciousNs = 200000;

__device__ inline int earliest_task() {
  int task = kBetweenSteps;
  for (const int current : control().current_task) task = min(task, current);
  return task;
}

// So that the token loop never waits for the bus unless there is news.
__device__ inline void look_at_mailbox(const Arguments& arguments) {
  control().host = load_both_system(&arguments.mail.box->host);
}

template <int kRanks>
__device__ inline void report_failure(const Arguments& arguments, int task) {
  for_copies<kRanks>(arguments.ranks, reinterpret_cast<int*>(&arguments.counters[kFailed].value),
                     [](int* to) { store_system(to, 1); });
  store_system(&arguments.mail.box->failed, 1);
  store_system(arguments.stuck_tasks + blockIdx.x, task);
}

// Without a watchdog: before a worker lets a step end, or ends itself.
template <int kRanks>
__device__ inline void own_up(const Arguments& arguments) {
  if (control().given_up) report_failure<kRanks>(arguments, control().stuck_task);
}

template <int kRanks>
__device__ inline void give_up(const Arguments& arguments, int task) {
  report_failure<kRanks>(arguments, task);
  // Garbage from this worker would free the others, so let them note where they are first.
  for (const long long since = nanoseconds(); nanoseconds() - since < kLongestGapNs;)
    __nanosleep(kWatchIntervalNs);
  control().given_up = 1;
}

template <int kRanks>
__device__ inline void watch(const Arguments& arguments) {
  int task = -1;
  int steps = -1;
  long long stalled = 0;
  for (long long then = nanoseconds(); !control().finished; __nanosleep(kWatchIntervalNs)) {
    if (blockIdx.x == 0) look_at_mailbox(arguments);
    const long long now = nanoseconds();
    const int task_now = earliest_task();
    const int steps_now = control().steps_done;
    stalled = task_now == task && steps_now == steps ? stalled + min(now - then, kLongestGapNs) : 0;
    then = now;
    task = task_now;
    steps = steps_now;
    if (stalled > arguments.wait_limit_ns ||
        (stalled > kSuspiciousNs && load_system(&arguments.counters[kFailed].value) != 0))
      return give_up<kRanks>(arguments, task);
  }
}

}  // namespace onekernel::device
