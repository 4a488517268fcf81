// The kernel: one block on each SM, for the whole token loop.
//
// A generated kernel has kSlots, kScratchBytes, kRecordRows and dispatch(), which runs a body by number.
#pragma once

#include "device/ring.cuh"
#include "device/task.cuh"
#include "device/watchdog.cuh"

namespace onekernel::device {

template <class Kernel>
class Worker {
 public:
  __device__ Worker(const Arguments& arguments, const WorkerRecord& lists)
      : arguments_(arguments), lists_(lists) {}

  __device__ __forceinline__ void run() {
    next_.fetch(arguments_, lists_.first_task, Thread().lane);
    do {
      // The last warp does it, since the first is the likeliest to have work.
      if (Thread().index == kTaskThreads - 1) release_increment(&arguments_.counters[kDepartures].value);
#pragma unroll 1
      for (int i = 1; i <= lists_.tasks; ++i) run_next(i == lists_.tasks ? 0 : i);
      ++steps_done_;
      const Thread thread;
      if (thread.lane == 0) control().current_task[thread.warp] = kBetweenSteps;
      sync_task_threads();
      if (thread.warp == 0) end_step(thread);
      sync_task_threads();
    } while (control().more_steps);
    if (threadIdx.x != 0) return;
    control().finished = 1;
    if (blockIdx.x == 0) store_to_host(&arguments_.mailbox->steps, steps_done_);
  }

 private:
  // Runs the task whose record has been fetched, and fetches that of the worker's task `following`.
  __device__ __forceinline__ void run_next(int following) {
    const Thread thread;
    const Record<Kernel::kRecordRows> record = next_;
    next_.fetch(arguments_, lists_.first_task + following, thread.lane);
    const int id = record[kTaskWord];
    const int waits = record[kWaitsWord];
    const int signals = record[kSignalsWord];
    const Link* links = arguments_.links + record[kLinksWord];
    if (thread.lane == 0) control().current_task[thread.warp] = id;
    note(arguments_, thread, id, &TraceRecord::started);
    wait_for_events(arguments_, thread, links, waits, steps_done_);
    Kernel::dispatch(record[kBodyWord],
                     Binder<Record<Kernel::kRecordRows>>{arguments_, record, thread, steps_done_}, ring_);
    signal_events(arguments_, thread, links + waits, signals);
    note(arguments_, thread, id, &TraceRecord::finished);
  }

  // Meets the other workers, which makes the whole step visible, and then makes the next step. Each worker
  // does that for itself from the same data, which saves a hand-off.
  __device__ void end_step(const Thread& thread) {
    Control& shared = control();
    Counter* counters = arguments_.counters;
    const auto steps = static_cast<unsigned>(steps_done_);
    if (thread.lane == 0) {
      if (shared.cancelled) store_relaxed(&counters[kLastStep].value, steps);
      release_increment(&counters[kArrivals].value);
    }
    wait_for_count(counters[kArrivals], steps * gridDim.x);
    if (thread.lane != 0) return;

    const bool yields = shared.loop.yields_token(arguments_.request);
    const int choice =
        yields ? static_cast<int>(load_relaxed(arguments_.choices + (shared.step.width - 1) * row_pitch(1)))
               : kNoToken;
    const unsigned last_step = load_relaxed(&counters[kLastStep].value);
    const bool failed = load_relaxed(&counters[kFailed].value) != 0;
    if (yields && !failed && blockIdx.x == 0)
      store_to_host(arguments_.new_tokens + shared.loop.produced, choice);
    shared.previous_width = shared.step.width;
    shared.steps_done = steps_done_;
    shared.more_steps =
        !failed && last_step != steps && shared.loop.advance(arguments_.request, choice, shared.step);
  }

  const Arguments& arguments_;
  const WorkerRecord lists_;
  RingCursor<Kernel> ring_;
  Record<Kernel::kRecordRows> next_;
  int steps_done_ = 0;
};

template <class Kernel>
__device__ __forceinline__ void run_block(const Arguments& arguments) {
  const WorkerRecord lists = arguments.workers[blockIdx.x];
  if (threadIdx.x == 0) {
    Control& shared = control();
    init_ring<Kernel>();
    shared.loop = {};
    shared.step = {};  // a wide task also looks up rows for the tokens that the step lacks
    shared.loop.read_prompt(arguments.request, shared.step);
    shared.previous_width = 0;
    shared.steps_done = 0;
    for (volatile int& task : shared.current_task) task = kBetweenSteps;
    shared.cancelled = 0;
    shared.given_up = 0;
    shared.finished = 0;
  }
  __syncthreads();
  if (Thread().warp < kWarps) {
    take_task_registers();
    Worker<Kernel>(arguments, lists).run();
  } else {
    keep_service_registers();
    if (threadIdx.x == kTaskThreads && lists.loads > 0) feed_ring<Kernel>(arguments, lists);
    if (threadIdx.x == kTaskThreads + kLanes) watch(arguments);
  }
}

}  // namespace onekernel::device
