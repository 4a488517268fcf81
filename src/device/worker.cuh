// The kernel: one block on each SM, for the whole token loop.
//
// A generated kernel has kSlots, kScratchBytes, kRecordRows and dispatch(), which runs a body by number; and
// of its logits, kVocabulary (0 if it has none), Logit and kLogitsArePolled.
#pragma once

#include "device/conductor.cuh"
#include "device/ring.cuh"
#include "device/sampler.cuh"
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
#pragma unroll 1
    while (start_step()) {
#pragma unroll 1
      for (int i = 1; i <= lists_.tasks; ++i) run_next(i == lists_.tasks ? 0 : i);
      ++steps_done_;
      end_step();
    }
    if (threadIdx.x == 0) control().finished = 1;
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

  // Receiving a step makes all of the last one visible. Returns false if there is none.
  __device__ __forceinline__ bool start_step() {
    const Thread thread;
    if (blockIdx.x == 0)
      Conductor<Kernel>(arguments_, thread).run([&] {
        const bool sampled = sampled_rows(thread) != 0;
        wait_for_count(arguments_.counters[sampled ? kRowsSampled : kArrivals],
                       sampled ? control().rows_sampled : steps_done_ * gridDim.x);
      });
    if (thread.warp == 0) receive_step(arguments_, thread.lane);
    sync_task_threads();
    return step_width() > 0;
  }

  __device__ __forceinline__ void end_step() {
    const Thread thread;
    const unsigned rows = sampled_rows(thread);
    if (thread.lane == 0) control().current_task[thread.warp] = kBetweenSteps;
    if (thread.index == 0) {
      control().steps_done = steps_done_;
      control().steps_sampled += rows != 0 ? 1 : 0;
      control().rows_sampled += __popc(rows);
    }
    arrive(thread, kArrivals);
    if constexpr (Kernel::kVocabulary > 0)
      if (rows != 0) sample(thread, rows);
  }

  __device__ __forceinline__ void sample(const Thread& thread, unsigned rows) {
    wait_for(thread, kArrivals, steps_done_ * gridDim.x);
    sum_up_logits<Kernel>(arguments_, thread, rows);
    arrive(thread, kLogitsSummed);
    // From the last worker down, since the first has the token loop to prepare.
#pragma unroll 1
    for (int row = static_cast<int>(gridDim.x - 1 - blockIdx.x); row < kMaxWidth;
         row += static_cast<int>(gridDim.x)) {
      if ((rows >> row & 1) == 0) continue;
      const RowSampler<Kernel> sampler(arguments_, thread, row);
      wait_for(thread, kLogitsSummed, control().steps_sampled * gridDim.x);
      sampler.run();
      arrive(thread, kRowsSampled);
    }
  }

  // These two are for all task threads.
  __device__ void arrive(const Thread& thread, ControlCounter counter) const {
    sync_task_threads();
    if (thread.index == 0) release_increment(&arguments_.counters[counter].value);
  }
  __device__ void wait_for(const Thread& thread, ControlCounter counter, unsigned count) const {
    if (thread.warp == 0) wait_for_count(arguments_.counters[counter], count);
    sync_task_threads();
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
    shared.step.width = 0;
    shared.steps_done = 0;
    shared.steps_sampled = 0;
    shared.rows_sampled = 0;
    for (volatile int& task : shared.current_task) task = kBetweenSteps;
    if (blockIdx.x == 0) look_at_mailbox(arguments);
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
