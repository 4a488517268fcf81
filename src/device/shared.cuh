// A worker's shared memory: the control block, then the tasks' scratch, then the ring.
#pragma once

#include "device/ptx.cuh"

namespace onekernel::device {

constexpr int kExpertWords = kMaxExperts / kLanes;

// The latest choices that a worker's tasks have read.
struct OpenRoute {
  volatile unsigned experts[kExpertWords];  // a bit for each that any token has chosen
  volatile unsigned number;                 // of routes so far
  volatile unsigned wanted[kBatchFeeders];  // the number that each feeder has, or waits for
};

// Without feeders: how far a warp has come in the worker's loads.
struct OwnLoads {
  int index;  // of the next
  int end;
  unsigned steps;
  // What is left of the one in hand, from its current group of tiles on.
  unsigned offset;
  unsigned tiles;
  unsigned shape;
  unsigned along;
  int routed_tiles;  // of the share of the next, so far
  int has_route;     // that is open, and no load has followed yet
};

struct Control {
  Barrier full[kMaxSlots];
  Barrier empty[kMaxSlots];

  // The first warp writes these between steps.
  Step step;
  int runs[kMaxModels];  // each model's steps so far
  int previous_width[kMaxModels];
  unsigned first_report;  // that of the step's first row
  unsigned steps_sampled;
  unsigned rows_sampled;
  unsigned steps_kept;

  WorkerRecord lists[kMaxModels];  // if there are several, or no feeders

  // Between the task threads, the feeder and the watchdog.
  volatile unsigned long long host;  // in the first worker, the latest HostState
  volatile int steps_done;
  volatile int current_task[kWarps];
  volatile int given_up;  // every wait ends at once, so the step runs out on garbage
  volatile int finished;
  volatile unsigned fed;  // twice the slots that the feeder has filled, and one more if that filled the ring
  volatile unsigned promises;  // as Promises has them
  OpenRoute route;

  const Sequence* sequences;  // only if a formula needs them

  int window;  // of the task, if its body serves several

  union {
    unsigned next_record[kTaskThreads];  // each thread's word of its first row
    OwnLoads own_loads[kWarps];
  };
  // Only without feeders.
  const char* memory;
  const LoadRecord* loads;
  int* failed;
  unsigned most_looks;  // in one wait
  int stuck_task;
};
static_assert(sizeof(Control) <= kControlBytes);

extern __shared__ __align__(128) char shared_memory[];

__device__ inline Control& control() { return *reinterpret_cast<Control*>(shared_memory); }

// TokenField::given. A task also asks for tokens that the step lacks, whose seats are not set.
__device__ inline int given_of(int token) {
  const Step& step = control().step;
  return static_cast<int>(
      load_relaxed(&control().sequences[step.seat[token < step.width ? token : 0]].given));
}

// A task that uses it ends with sync_task_threads(), so the next one finds it free.
template <class Layout>
__device__ inline Layout& scratch() {
  return *reinterpret_cast<Layout*>(shared_memory + kControlBytes);
}

// Of the limit, and of whether another worker has given up.
constexpr unsigned kLooksBetweenChecks = 1024;

// A whole warp waits until all its lanes are content. Every wait for another worker goes through here, which
// is what lets the watchdog bound it. Without feeders there is none, and a wait counts its looks.
template <class Condition>
__device__ inline void wait_until(Condition condition) {
  for (unsigned looks = 0; !__all_sync(kAllLanes, condition()) && !__any_sync(kAllLanes, control().given_up);
       ++looks) {
    if (kHasFeeders || looks % kLooksBetweenChecks != kLooksBetweenChecks - 1) continue;
    if (looks < control().most_looks && load_system(control().failed) == 0) continue;
    store_system(control().failed, 1);
    control().stuck_task = control().current_task[threadIdx.x / kLanes];
    control().given_up = 1;
  }
}

// A bit for each row of a step, or for each seat.
using Rows = unsigned long long;

// Those of the first kCount that meet a condition. For a whole warp.
template <int kCount, class Condition>
__device__ inline Rows rows_where(int lane, Condition condition) {
  const Rows low = __ballot_sync(kAllLanes, lane < kCount && condition(lane));
  return kCount <= kLanes ? low : low | Rows{__ballot_sync(kAllLanes, condition(kLanes + lane))} << kLanes;
}

__device__ inline int first_of(Rows rows) { return lowest_bit(rows); }

// Once a model's step has been counted: where it left a column of a row.
template <class T>
__device__ inline const T* left_in(const Rowset& output, int model, int rows, int row, int column) {
  return reinterpret_cast<const T*>(output.data +
                                    (control().runs[model] % 2 == 0 ? output.twin_distance : 0)) +
         activation_index(rows, row, column, output.columns);
}

}  // namespace onekernel::device
