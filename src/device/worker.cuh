// The kernel: one block on each SM, for the whole token loop.
//
// A generated kernel has kRows (of a step), Ring (its cursor), kSlots, kSlotBytes, kHasFormats, kHasScout,
// kHasShortCopies, kScratchBytes, kRecordRows and dispatch(), which runs a body by number; and of its logits,
// kVocabulary (0 if it has none), and Logit; and kRanks, kModels, kHasTrees, kIsMultiStep, kHasRoutes and
// kReadsGiven.
#pragma once

#include "device/feeder.cuh"
#include "device/own_ring.cuh"
#include "device/step_end.cuh"
#include "device/watchdog.cuh"

namespace onekernel::device {

template <class Kernel>
class Worker {
 public:
  __device__ Worker(const Arguments& arguments, const WorkerRecord& lists)
      : arguments_(arguments), lists_(lists) {}

  __device__ __forceinline__ void run() {
    if constexpr (Kernel::kModels == 1) next_.fetch(arguments_, lists_.first_task, Thread());
    if constexpr (!kHasFeeders && Kernel::kModels == 1) ring_.fill();
#pragma unroll 1
    for (; start_step<Kernel>(arguments_, steps_done_); ++steps_done_) {
      if constexpr (Kernel::kModels > 1) {
        if constexpr (kHasFeeders) {
          wait_for_word_copies();
        } else {
          ring_.fill();
        }
        next_.fetch(arguments_, lists().first_task, Thread());
      }
#pragma unroll 1
      for (int i = 1; i <= lists().tasks; ++i) run_next(i == lists().tasks ? 0 : i);
    }
    wait_for_word_copies();
    if (threadIdx.x == 0) control().finished = 1;
  }

 private:
  // These two are of the step's model. With several, registers could not spare the room.
  [[nodiscard]] __device__ const WorkerRecord& lists() const {
    return Kernel::kModels > 1 ? control().lists[control().step.model] : lists_;
  }
  [[nodiscard]] __device__ int runs() const {
    return Kernel::kModels > 1 ? control().runs[control().step.model] : steps_done_;
  }

  // Runs the task whose record has been fetched, and fetches that of the worker's task `following`.
  __device__ __forceinline__ void run_next(int following) {
    const Thread thread;
    const Record<Kernel::kRecordRows> record = next_.take(thread);
    const int id = record[kTaskWord];
    next_.fetch(arguments_, lists().first_task + following + static_cast<int>(zero_after(id)), thread);
    const int waits = record[kWaitsWord];
    const int signals = record[kSignalsWord];
    const Link* links = arguments_.links + record[kLinksWord];
    if (thread.lane == 0) control().current_task[thread.warp] = id;
    note(arguments_, thread, id, &TraceRecord::started);
    wait_for_events(arguments_, thread, links, waits, runs());
    Kernel::dispatch(record[kBodyWord],
                     Binder<Record<Kernel::kRecordRows>>{arguments_, record, thread, runs()}, ring_);
    signal_events(arguments_, thread, links + waits, signals);
    note(arguments_, thread, id, &TraceRecord::finished);
  }

  const Arguments& arguments_;
  const WorkerRecord lists_;
  typename Kernel::Ring ring_;
  Record<Kernel::kRecordRows> next_;
  int steps_done_ = 0;
};

template <class Kernel>
__device__ __forceinline__ void run_block(const Arguments& arguments) {
  const WorkerRecord lists = arguments.workers[blockIdx.x];
  if (threadIdx.x == 0) {
    Control& shared = control();
    if constexpr (kHasFeeders) {
      init_ring<Kernel>();
    } else {
      for (OwnLoads& own : shared.own_loads) own = {};
      shared.memory = arguments.memory;
      shared.loads = arguments.loads;
      shared.failed = reinterpret_cast<int*>(&arguments.counters[kFailed].value);
      shared.most_looks = static_cast<unsigned>(arguments.wait_limit_ns / kLookNs);
    }
    shared.step.width = 0;
    shared.step.model = 0;
    for (int model = 0; model < Kernel::kModels; ++model) {
      shared.runs[model] = 0;
      shared.previous_width[model] = 0;
      if constexpr (Kernel::kModels > 1 || !kHasFeeders)
        shared.lists[model] = arguments.workers[model * gridDim.x + blockIdx.x];
    }
    shared.steps_kept = 0;
    shared.promises = 0;
    shared.steps_done = 0;
    shared.steps_sampled = 0;
    shared.rows_sampled = 0;
    for (volatile int& task : shared.current_task) task = kBetweenSteps;
    if (blockIdx.x == 0) look_at_mailbox(arguments);
    shared.given_up = 0;
    shared.finished = 0;
    shared.fed = 0;
    if constexpr (Kernel::kHasRoutes) {
      shared.route.number = 0;
      for (volatile unsigned& wanted : shared.route.wanted) wanted = 0;
    }
    if constexpr (Kernel::kReadsGiven) shared.sequences = arguments.sequences;
  }
  __syncthreads();
  if constexpr (!kHasFeeders) {
    Worker<Kernel>(arguments, lists).run();
    sync_task_threads();
    if (threadIdx.x == 0) own_up<Kernel::kRanks>(arguments);
  } else if (Thread().warp < kWarps) {
    take_task_registers();
    Worker<Kernel>(arguments, lists).run();
  } else {
    keep_service_registers();
    constexpr int kFeeders = Kernel::Ring::kFeeders;
    const int role = static_cast<int>(threadIdx.x) / kLanes - kWarps;
    if (threadIdx.x % kLanes != 0) return;
    const bool has_loads = Kernel::kModels > 1 || lists.loads > 0;
    if (role < kFeeders && has_loads) feed_ring<Kernel>(arguments, lists, kFeeders == 1 ? 0 : role);
    if (role == kFeeders) watch<Kernel::kRanks>(arguments);
    if constexpr (Kernel::kHasScout)
      if (role == kFeeders + 1 && has_loads) scout<Kernel>(arguments, lists);
  }
}

}  // namespace onekernel::device
