// From the end of one step to the start of the next: the workers meet, sample if a row needs it, and receive
// the step that the conductor makes. Only rank 0 samples and has a conductor.
#pragma once

#include "device/conductor.cuh"
#include "device/keep.cuh"
#include "device/proposals.cuh"
#include "device/sampler.cuh"
#include "device/task.cuh"
#include "device/watchdog.cuh"

namespace onekernel::device {

// For all task threads.
template <class Kernel>
class StepEnd {
 public:
  __device__ StepEnd(const Arguments& arguments, int steps_done)
      : arguments_(arguments),
        steps_done_(steps_done),
        // A vote, so that the compiler knows that all lanes agree.
        is_first_rank_(Kernel::kRanks == 1 || __all_sync(kAllLanes, arguments.ranks.own == 0)),
        sampled_(steps_done > 0 && is_first_rank_ ? sampled_rows<Kernel>(thread_) : 0) {}

  __device__ __forceinline__ void run() const {
    if (steps_done_ > 0) finish_step();
    if (blockIdx.x == 0 && is_first_rank_) {
      Conductor<Kernel>(arguments_, thread_).run([&] { wait_for_step(); });
    } else if (blockIdx.x == 0 && thread_.warp == 0) {
      wait_for_step();
    }
    // This makes all of the last step visible.
    if (thread_.warp == 0) {
      receive_step<Kernel>(arguments_, thread_.lane);
      if constexpr (Kernel::kHasTrees) receive_branches<Kernel>(arguments_, thread_.lane);
    }
    sync_task_threads();
    if constexpr (Kernel::kHasTrees) keep();
  }

 private:
  // For a rank's first warp. Before the first step, it shows that every rank has reset its memory.
  __device__ __forceinline__ void wait_for_step() const {
    wait_for_count(arguments_.counters[sampled_ != 0 ? kRowsSampled : kArrivals],
                   sampled_ != 0 ? control().rows_sampled : steps_done_ * gridDim.x);
    if constexpr (Kernel::kRanks > 1) meet_ranks<Kernel::kRanks>(arguments_, thread_.lane, 0, is_first_rank_);
  }

  // Of the step that has ended.
  __device__ static int model() { return Kernel::kModels > 1 ? control().step.model : 0; }

  __device__ __forceinline__ void finish_step() const {
    if (thread_.lane == 0) control().current_task[thread_.warp] = kBetweenSteps;
    // First, since the last tasks of other warps may still read what follows.
    arrive(kArrivals);
    if (thread_.index == 0) {
      control().steps_done = steps_done_;
      ++control().runs[model()];
      control().previous_width[model()] = step_width();
      control().steps_sampled += sampled_ != 0 ? 1 : 0;
      control().rows_sampled += __popcll(sampled_);
    }
    __syncwarp();
    if constexpr (Kernel::kVocabulary > 0)
      if (sampled_ != 0) sample();
  }

  __device__ __forceinline__ void sample() const {
    wait_for(kArrivals, steps_done_ * gridDim.x);
    if (model() == 0) sum_up_logits<Kernel>(arguments_, thread_, sampled_);
    if constexpr (Kernel::kModels > 1) {
      if (model() > 0) {
        keep_draft_rows<Kernel>(arguments_, thread_);
        sum_up_proposals<Kernel>(arguments_, thread_, sampled_);
      }
    }
    arrive(kLogitsSummed);
    // From the last worker down, since the first has the token loop to prepare.
    const int workers = static_cast<int>(gridDim.x);
#pragma unroll 1
    for (int row = workers - 1 - static_cast<int>(blockIdx.x); row < Kernel::kRows; row += workers) {
      if ((sampled_ >> row & 1) == 0) continue;
      const RowSampler<Kernel> sampler(arguments_, thread_, row);
      wait_for(kLogitsSummed, control().steps_sampled * gridDim.x);
      if (model() == 0) sampler.run();
      if constexpr (Kernel::kModels > 1)
        if (model() > 0 && thread_.warp == 0) DraftRow<Kernel>(arguments_, row, thread_.lane).make_offers();
      arrive(kRowsSampled);
    }
  }

  __device__ __forceinline__ void keep() const {
    if (!keep_rows<Kernel>(arguments_, thread_)) return;
    arrive(kKeepers);
    wait_for(kKeepers, (control().steps_kept + 1) * gridDim.x);
    if (thread_.index == 0) ++control().steps_kept;
  }

  __device__ void arrive(ControlCounter counter) const {
    sync_task_threads();
    if (thread_.index != 0) return;
    if constexpr (!kHasFeeders) own_up<Kernel::kRanks>(arguments_);
    release_increment(&arguments_.counters[counter].value);
  }

  __device__ void wait_for(ControlCounter counter, unsigned count) const {
    if (thread_.warp == 0) wait_for_count(arguments_.counters[counter], count);
    sync_task_threads();
  }

  const Arguments& arguments_;
  const int steps_done_;
  const Thread thread_;
  const bool is_first_rank_;
  const Rows sampled_;
};

// Returns false if there is no next step. It is a function of its own, since inlined it would take registers
// from the tasks, and the compiler far longer.
template <class Kernel>
__device__ __noinline__ bool start_step(const Arguments& arguments, int steps_done) {
  StepEnd<Kernel>(arguments, steps_done).run();
  return step_width() > 0;
}

}  // namespace onekernel::device
