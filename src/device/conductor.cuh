// Between steps, the first worker runs the token loop: it takes in the choices and the host's wishes, sends
// the next step to all workers, and reports.
#pragma once

#include "device/logit_parts.cuh"
#include "device/next_step.cuh"
#include "device/watchdog.cuh"
#include "device/wishes.cuh"
#include "runtime/round_steps.h"

namespace onekernel::device {

template <class Kernel>
class Conductor {
  // In one launch, so that their count never overflows. The host starts another.
  static constexpr int kMostSteps = 1 << 30;
  static constexpr int kRows = Kernel::kRows;
  static constexpr int kLaneRows = ceil_div(kRows, kLanes);

 public:
  __device__ Conductor(const Arguments& arguments, const Thread& thread)
      : arguments_(arguments),
        thread_(thread),
        shared_(scratch<LoopScratch<kRows>>()),
        batch_(shared_.batch) {}

  // For all task threads. The first warp calls `wait_for_choices`, which must acquire the whole step.
  template <class Wait>
  __device__ __forceinline__ void run(Wait wait_for_choices) {
    const int width = control().step.width;
    load(width);
    sync_task_threads();
    // Beside the wait. If it comes too late for this step, it serves the next.
    if (!kHasFeeders && thread_.index == kLanes) look_at_mailbox(arguments_);
    const auto wait = [&] {
      wait_for_choices();
      const bool failed =
          load_system(&arguments_.counters[kFailed].value) != 0 || (!kHasFeeders && control().given_up);
      // It may have been another rank's watchdog.
      if (Kernel::kRanks > 1 && failed) store_system(&arguments_.mail.box->failed, 1);
      return failed;
    };
    if constexpr (Kernel::kHasTrees) {
      run_with_trees(width, wait);
    } else {
      run_plainly(width, wait);
    }
    sync_task_threads();
    copy_state(*arguments_.batch, batch_, thread_);
    if constexpr (Kernel::kHasTrees) copy_state(*arguments_.trees.round, trees().round, thread_);
  }

 private:
  __device__ static TreeScratch<kRows>& trees() { return scratch<TreeScratch<kRows>>(); }

  template <class Wait>
  __device__ __forceinline__ void run_plainly(int width, Wait wait) {
    Outcome outcomes[kLaneRows] = {};
    bool failed = false;
    if (thread_.warp == 0) {
      failed = wait();
      for_own_rows(width, [&](int row, int i) {
        const Choice choice = choice_of(row);
        outcomes[i] = batch_.finish_row(control().step, row, choice.token, choice.is_stop_id);
      });
      __syncwarp();
      if (thread_.lane == 0) look_at_host(width, failed);
    }
    sync_task_threads();
    if (!shared_.must_end && shared_.version != batch_.version) Wishes<Kernel>(arguments_, thread_).take();
    if (thread_.warp != 0) return;
    Step& next = shared_.next;
    const Seats decoding = ready_seats(false);
    const Seats reading = ready_seats(true);
    if (thread_.lane == 0) batch_.make_step(decoding, reading, next, kRows);
    __syncwarp();
    for_own_rows(next.width, [&](int row, int /*i*/) {
      if (next.id[row] == kNoToken)
        next.id[row] =
            static_cast<int>(load_system(arguments_.mail.tokens_of(next.seat[row]) + next.position[row]));
    });
    __syncwarp();
    send(shared_.must_end);
    // Only now, since the step's release would wait for these.
    for_own_rows(failed ? 0 : width,
                 [&](int row, int i) { report(arguments_, control().first_report + row, outcomes[i]); });
  }

  template <class Wait>
  __device__ __forceinline__ void run_with_trees(int width, Wait wait) {
    const TreeArguments& given = arguments_.trees;
    const Step& step = control().step;
    Round& round = trees().round;
    const Loop loop{given.rules,
                    batch_,
                    round,
                    trees().work,
                    kRows,
                    given.tokens,
                    arguments_.pages,
                    arguments_.mail.positions,
                    given.spare_page};
    Crew crew{thread_.index};
    const int choices = step.model == 0 ? width : 0;
    if (thread_.warp == 0) {
      const bool failed = wait();
      if (thread_.lane == 0) trees().failed = failed;
      if (thread_.lane == 0 && width == 0) round.begin_launch();
      for_own_rows(choices, [&](int row, int /*i*/) { trees().choices[row] = choice_of(row); });
    }
    crew.each(kRows, [&](int row) { shared_.next.homes.place[row] = Homes::kNone; });
    const bool failed = trees().failed;
    if (!failed && width > 0) {
      const StepResults results(crew, loop, step, shared_.next.homes, nanoseconds());
      if (choices > 0) results.take_choices([&](int row) { return trees().choices[row]; }, trees().outcomes);
      if constexpr (Kernel::kModels > 1)
        if (choices == 0)
          results.take_offers([&](int row, int i) { return given.offers[row * kMaxBranches + i]; });
    }
    crew.one([&] {
      if (failed) round.forest.count = 0;
      look_at_host(choices, failed);
      if (!round.is_under_way()) return;
      shared_.must_end = false;
      shared_.version = batch_.version;
    });
    if (!shared_.must_end && shared_.version != batch_.version) Wishes<Kernel>(arguments_, thread_).take();
    const Seats decoding = ready_seats(false);
    const Seats reading = ready_seats(true);
    StepMaker(crew, loop, decoding, reading, shared_.next).run();
    if (thread_.warp != 0) return;

    for_copies<Kernel::kRanks>(arguments_.ranks, given.branches,
                               [&](Branches* to) { copy_branches(*to, shared_.next, thread_.lane); });
    // A launch is the way out of a promise that cannot be kept.
    send(shared_.must_end || (decoding | reading) != 0);
    for_own_rows(failed ? 0 : choices, [&](int row, int /*i*/) {
      const Outcome& outcome = trees().outcomes[row];
      report(arguments_, control().first_report + row, outcome);
      if (step.path[row] != 0 && outcome.token >= 0)
        atomicAdd(&arguments_.histories[1LL * outcome.seat * Kernel::kVocabulary + outcome.token].uses, 1);
    });
    if (shared_.next.width > 0 || thread_.lane != 0) return;
    store_system(&arguments_.mail.box->verify_ns, round.verify_ns);
    store_system(&arguments_.mail.box->verifies, round.verifies);
  }

  // A warp's lanes take the rows in turn.
  template <class Use>
  __device__ void for_own_rows(int width, Use use) const {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      if (const int row = i * kLanes + thread_.lane; row < width) use(row, i);
  }

  __device__ void load(int width) {
    copy_state(batch_, *arguments_.batch, thread_);
    if constexpr (Kernel::kHasTrees) copy_state(trees().round, *arguments_.trees.round, thread_);
#pragma unroll
    for (int first = 0; first < kRows; first += kTaskThreads / kMaxStopIds) {
      const int row = first + thread_.index / kMaxStopIds;
      const int index = thread_.index % kMaxStopIds;
      if (row >= width) return;
      const Sequence& sequence = arguments_.sequences[control().step.seat[row]];
      const int id = sequence.stop_ids[index];
      shared_.stop_ids[row][index] = index < sequence.stop_count ? id : kNoToken;
    }
  }

  [[nodiscard]] __device__ Choice choice_of(int row) const {
    const Step& step = control().step;
    int choice = kNoToken;
    if (step.purpose[row] == Purpose::sample)
      choice = static_cast<int>(load_relaxed(arguments_.samples + row));
    if constexpr (Kernel::kVocabulary > 0) {
      if (step.purpose[row] == Purpose::argmax) {
        choice = static_cast<int>(load_relaxed(arguments_.choices + activation_index(kRows, row, 0, 1)));
        // A row of NaN chooses token 0, so that is when the logits are worth a look.
        if (choice == 0) {
          const unsigned word = load_relaxed(logit_at<Kernel>(arguments_, row, 0));
          if (!(fabsf(Kernel::Logit::element(&word, 0)) < -minus_infinity())) choice = kNotFinite;
        }
      }
    }
    bool is_stop_id = false;
#pragma unroll
    for (const int id : shared_.stop_ids[row]) is_stop_id |= id == choice;
    return {choice, is_stop_id};
  }

  __device__ void look_at_host(int width, bool failed) {
    const unsigned long long host = control().host;
    shared_.version = static_cast<unsigned>(host);
    batch_.reports += width;
    const bool is_behind = batch_.reports - static_cast<unsigned>(host >> 32) > kReports - kMostReportsAtOnce;
    shared_.must_end = failed || is_behind || control().steps_done >= kMostSteps ||
                       (shared_.version & HostState::kHalt) != 0;
  }

  // For a whole warp: those with one row to run, or with more.
  [[nodiscard]] __device__ Seats ready_seats(bool reading) const {
    return rows_where<kMaxSeats>(thread_.lane, [&](int seat) {
      const int rows = shared_.must_end ? 0 : batch_.seats[seat].ready();
      return reading ? rows > 1 : rows == 1;
    });
  }

  // For the first warp. If the step is empty, `has_more` says that the host should launch again.
  __device__ __forceinline__ void send(bool has_more) const {
    send_step<Kernel>(arguments_, thread_.lane, shared_.next, batch_.reports);
    if (shared_.next.width > 0 || thread_.lane != 0) return;
    Mailbox& box = *arguments_.mail.box;
    store_system(reinterpret_cast<int*>(&box.version_seen),
                 static_cast<int>(batch_.version | (has_more ? HostState::kHalt : 0)));
    store_system(&box.steps, control().steps_done);
  }

  const Arguments& arguments_;
  const Thread& thread_;
  LoopScratch<kRows>& shared_;
  Batch& batch_;
};

}  // namespace onekernel::device
