// A stage of the wide kernel as its operator sees it, and a worker's shared memory.
//
// Its bodies are generated as the step kernel's are, but in this namespace, whose control() and operators
// they then find. All workers take part in every stage, and meet after it.
#pragma once

#include "device/formula.cuh"
#include "device/ranks.cuh"
#include "device/wide/arguments.h"
#include "device/wide/ptx.cuh"

namespace onekernel::device::wide {

// The task warps are two squads, which each issue wgmmas together.
constexpr int kSquadWarps = 4;
constexpr int kSquadThreads = kSquadWarps * kLanes;
constexpr int kLineBytes = 128;
constexpr int kLineColumns = kLineBytes / 2;

template <class T>
constexpr bool kIsBfloat16 = false;
template <>
inline constexpr bool kIsBfloat16<Bfloat16> = true;

struct Control {
  Barrier full[kWideSlots];
  Barrier empty[kWideSlots];
  struct {
    const int* id;
    struct {
      int first;
      __device__ int operator[](int token) const { return first + token; }
    } position;
    struct {
      int first;
      const int* pages;
      __device__ int operator[](int token) const {
        return pages[(first + token) / kPagePositions] * kPagePositions + (first + token) % kPagePositions;
      }
    } carry;
  } step;
  volatile int given_up;  // every wait ends at once
  int given;              // only if a formula needs it

  // In a stage of experts: how many tokens each has, and whether the feeder has yet to finish with that.
  volatile unsigned short expert_tokens[kMaxExperts];
  volatile int is_feeding_experts;
};
static_assert(sizeof(Control) <= kWideControlBytes);

__device__ inline Control& control() { return *reinterpret_cast<Control*>(shared_memory); }

__device__ inline int given_of(int /*token*/) { return control().given; }

__device__ inline char* slot_at(int slot) {
  return shared_memory + kWideControlBytes + slot * kWideSlotBytes;
}
__device__ inline char* wide_scratch() { return slot_at(kWideSlots); }

// A whole warp waits until all its lanes are content, or until the launch has failed.
template <class Condition>
__device__ inline void bounded_wait(const Arguments& arguments, Condition condition) {
  // A longer gap between two looks at the clock means that the kernel was switched out.
  constexpr long long kLongestGapNs = 1000000;
  long long waited = 0;
  long long then = 0;
  while (!__all_sync(kAllLanes, condition()) && !__any_sync(kAllLanes, control().given_up)) {
    const long long now = nanoseconds();
    if (then != 0) waited += min(now - then, kLongestGapNs);
    then = now;
    if (waited <= arguments.wait_limit_ns) continue;
    control().given_up = 1;
    store_system(arguments.failed, 1);
  }
}

// For a whole warp. It acquires all that the workers wrote before that many meetings.
__device__ inline void wait_for_meeting(const Arguments& arguments, unsigned meetings) {
  bounded_wait(arguments, [&] { return load_acquire(&arguments.meetings->value) >= meetings * gridDim.x; });
}

// For all task threads, after a meeting of the rank's workers. A rank that has given up stays away, so that
// the others do too.
template <int kRanks>
__device__ inline void meet_ranks(const Arguments& arguments, int call) {
  if (const Thread thread; thread.warp == 0) {
    const RollCall roll(arguments.ranks, 0, call);
    if (blockIdx.x == 0 && !__any_sync(kAllLanes, load_system(arguments.failed) != 0))
      roll.answer<kRanks>(thread.lane);
    bounded_wait(arguments, [&] { return roll.has_answer<kRanks>(thread.lane); });
  }
  sync_task_threads();
}

// What a task thread keeps from stage to stage.
struct Progress {
  unsigned meetings = 0;
  unsigned slots = 0;  // that it has taken from the ring

  // For all task threads.
  __device__ void meet(const Arguments& arguments, const Thread& thread) {
    fence_proxies();
    sync_task_threads();
    if (thread.index == 0) release_increment(&arguments.meetings->value);
    ++meetings;
    if (thread.warp == 0) wait_for_meeting(arguments, meetings);
    sync_task_threads();
  }
};

struct Binder {
  const unsigned long long* record;

  template <class T>
  __device__ T* bind(int word, bool /*polled*/ = false) const {
    return static_cast<T*>(__cvta_global_to_generic(__ldg(record + word)));
  }
};

template <class Body>
struct Task {
  using Output = typename Body::Output;
  static constexpr int kColumns = Body::template Epilogue<1>::kColumns;

  const Arguments& arguments;
  Thread thread;
  Output* output;
  typename Body::AnchorType* cache;
  typename Body::Operands operands;

  __device__ Task(const Arguments& launch, const Binder& binder)
      : arguments(launch),
        output(binder.bind<Output>(kStageOutput)),
        cache(binder.bind<typename Body::AnchorType>(kStageCache)),
        operands(binder) {}

  // Among the task warps of all workers.
  [[nodiscard]] __device__ int warp() const {
    return thread.warp * static_cast<int>(gridDim.x) + static_cast<int>(blockIdx.x);
  }
  __device__ static int warps() { return kWarps * static_cast<int>(gridDim.x); }

  // N columns from a multiple of N. Past the row's end is padding.
  template <int N, class Value>
  __device__ void store(int token, int column, Value value) const {
    constexpr int kWords = N * sizeof(Output) / 4;
    struct alignas(4 * kWords) {
      unsigned of[kWords];
    } words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (sizeof(Output) == 2) {
        words.of[i] = Output::word(value(2 * i), value(2 * i + 1));
      } else {
        words.of[i] = Output::word(value(i));
      }
    }
    const int part = Body::kRanks > 1 ? token * Body::kRanks + arguments.ranks.own : token;
    for_copies<Body::kRanks>(arguments.ranks,
                             reinterpret_cast<decltype(words)*>(output + part * row_pitch(kColumns) + column),
                             [&](auto* to) { *to = words; });
  }
};

// A warp goes along kSpan columns of a token from `first` on, and calls use(site, offset) for each N of them,
// and for some past the end. It has the reads of several in flight.
template <template <int> class Generated, int N, int kSpan, class AnyTask, class Use>
__device__ __forceinline__ void for_each_site(const AnyTask& task, int token, int first, Use use) {
  using AnySite = Site<Generated, N>;
  constexpr int kRounds = ceil_div(kSpan, kLanes * N);
  constexpr int kAtOnce = lesser(kRounds, lesser(ceil_div(256, sizeof(AnySite)), 8));
#pragma unroll 1
  for (int round = 0; round < kRounds; round += kAtOnce) {
    const auto offset = [&](int i) { return ((round + i) * kLanes + task.thread.lane) * N; };
    AnySite sites[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      sites[i].fetch(task.operands, token, first + min(offset(i), (kSpan - 1) / N * N));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) use(sites[i], offset(i));
  }
}

}  // namespace onekernel::device::wide
