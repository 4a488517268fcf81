// Between steps, the first worker runs the token loop: it takes in the choices and the host's wishes, sends
// the next step to all workers, and reports. The batch lies in global memory, and in its scratch meanwhile.
#pragma once

#include "device/logit_parts.cuh"
#include "device/next_step.cuh"

namespace onekernel::device {

template <class Kernel>
class Conductor {
  // In one launch, so that their count never overflows. The host starts another.
  static constexpr int kMostSteps = 1 << 30;
  static constexpr int kBatchVectors = sizeof(Batch) / sizeof(uint4);
  static constexpr int kRows = Kernel::kRows;
  static constexpr int kLaneRows = ceil_div(kRows, kLanes);
  static_assert(kBatchVectors <= kTaskThreads);

  struct Scratch {
    Batch batch;
    alignas(16) int stop_ids[kRows][kMaxStopIds];
    Wish wishes[kMaxSeats];
    Sequence entering;
    Step next;
    unsigned version;  // the host's, at one moment
    bool must_end;
  };
  static_assert(sizeof(Scratch) <= kStepEndScratchBytes);

 public:
  __device__ Conductor(const Arguments& arguments, const Thread& thread)
      : arguments_(arguments), thread_(thread), shared_(scratch<Scratch>()), batch_(shared_.batch) {}

  // For all task threads. The first warp calls `wait_for_choices`, which must acquire the whole step.
  template <class Wait>
  __device__ __forceinline__ void run(Wait wait_for_choices) {
    const int width = control().step.width;
    load(width);
    sync_task_threads();
    Outcome outcomes[kLaneRows] = {};
    bool failed = false;
    if (thread_.warp == 0) {
      wait_for_choices();
      failed = load_relaxed(&arguments_.counters[kFailed].value) != 0;
      for_own_rows(width, [&](int row, int i) { outcomes[i] = finish_row(row); });
      __syncwarp();
      if (thread_.lane == 0) look_at_host(width, failed);
    }
    sync_task_threads();
    if (!shared_.must_end && shared_.version != batch_.version) take_wishes();
    if (thread_.warp == 0) {
      send_next_step();
      // Only now, since the step's release would wait for these.
      for_own_rows(failed ? 0 : width,
                   [&](int row, int i) { report(control().first_report + row, outcomes[i]); });
    }
    sync_task_threads();
    if (thread_.index < kBatchVectors)
      reinterpret_cast<uint4*>(arguments_.batch)[thread_.index] =
          reinterpret_cast<const uint4*>(&batch_)[thread_.index];
  }

 private:
  // A warp's lanes take the rows in turn.
  template <class Use>
  __device__ void for_own_rows(int width, Use use) const {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      if (const int row = i * kLanes + thread_.lane; row < width) use(row, i);
  }

  __device__ void load(int width) {
    if (thread_.index < kBatchVectors)
      reinterpret_cast<uint4*>(&batch_)[thread_.index] =
          reinterpret_cast<const uint4*>(arguments_.batch)[thread_.index];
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

  __device__ Outcome finish_row(int row) {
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
    return batch_.finish_row(step, row, choice, is_stop_id);
  }

  __device__ void look_at_host(int width, bool failed) {
    const unsigned long long host = control().host;
    shared_.version = static_cast<unsigned>(host);
    batch_.reports += width;
    const bool is_behind = batch_.reports - static_cast<unsigned>(host >> 32) > kReports - kMostReportsAtOnce;
    shared_.must_end = failed || is_behind || control().steps_done == kMostSteps ||
                       (shared_.version & HostState::kHalt) != 0;
  }

  __device__ __forceinline__ void take_wishes() {
    if (thread_.index < kMaxSeats) {
      const unsigned long long word = acquire_from_host(
          reinterpret_cast<const unsigned long long*>(arguments_.mail.box->wishes + thread_.index));
      shared_.wishes[thread_.index] = {static_cast<int>(word & 0xFFFFFFFFU), static_cast<int>(word >> 32)};
    }
    sync_task_threads();
    const Seats changed = seats_where([&](int seat) {
      const Seat& own = batch_.seats[seat];
      const Wish wish = shared_.wishes[seat];
      return wish.serial != own.serial || (own.state != Seat::kEmpty && wish.limit > own.limit);
    });
    sync_task_threads();
#pragma unroll 1
    for (Seats left = changed; left != 0; left &= left - 1) equip(first_of(left));
    sync_task_threads();
    if (thread_.index < kMaxSeats && batch_.seats[thread_.index].follow(shared_.wishes[thread_.index].limit))
      report(atomicAdd(&batch_.reports, 1), {thread_.index, kNoToken, Ending::left});
    if (thread_.index == 0) batch_.version = shared_.version;
    sync_task_threads();
  }

  // Brings over what a new sequence, or one with more pages, needs.
  __device__ __forceinline__ void equip(int seat) {
    const Mail& mail = arguments_.mail;
    const Wish wish = shared_.wishes[seat];
    const bool is_new = wish.serial != batch_.seats[seat].serial;
    const int had = is_new ? 0 : batch_.seats[seat].limit / kPagePositions;
    if (is_new && thread_.index < sizeof(Sequence) / 4)
      reinterpret_cast<unsigned*>(arguments_.sequences + seat)[thread_.index] =
          reinterpret_cast<unsigned*>(&shared_.entering)[thread_.index] =
              load_from_host(reinterpret_cast<const unsigned*>(mail.box->sequences + seat) + thread_.index);
#pragma unroll 1
    for (int page = had + thread_.index; page < wish.limit / kPagePositions; page += kTaskThreads)
      arguments_.pages[mail.pages_at(seat) + page] =
          static_cast<int>(load_from_host(mail.pages + mail.pages_at(seat) + page));
    if (!is_new) return;
    sync_task_threads();
    if (thread_.index == 0) batch_.seats[seat].enter(wish.serial, shared_.entering);
    if (shared_.entering.sampling.adjusts()) write_history(seat, shared_.entering);
    sync_task_threads();
  }

  __device__ __forceinline__ void write_history(int seat, const Sequence& sequence) const {
    History* history = arguments_.histories + 1LL * seat * Kernel::kVocabulary;
#pragma unroll 4
    for (int id = thread_.index; id < Kernel::kVocabulary; id += kTaskThreads) history[id] = {};
    sync_task_threads();
#pragma unroll 1
    for (int position = thread_.index; position < sequence.given; position += kTaskThreads) {
      unsigned* uses = &history[load_from_host(arguments_.mail.tokens_of(seat) + position)].uses;
      position < sequence.prompt_length ? atomicOr(uses, History::kInPrompt) : atomicAdd(uses, 1);
    }
#pragma unroll 1
    for (int i = thread_.index; i < sequence.sampling.biases; i += kTaskThreads) {
      const Bias* bias = arguments_.mail.biases_of(seat) + i;
      history[load_from_host(&bias->id)].bias = __uint_as_float(load_from_host(&bias->value));
    }
  }

  __device__ __forceinline__ void send_next_step() {
    Step& next = shared_.next;
    const Seats decoding = seats_where([&](int seat) { return batch_.seats[seat].ready() == 1; });
    const Seats reading = seats_where([&](int seat) { return batch_.seats[seat].ready() > 1; });
    if (thread_.lane == 0)
      batch_.make_step(shared_.must_end ? 0 : decoding, shared_.must_end ? 0 : reading, next, kRows);
    __syncwarp();
    for_own_rows(next.width, [&](int row, int /*i*/) {
      if (next.id[row] == kNoToken)
        next.id[row] =
            static_cast<int>(load_from_host(arguments_.mail.tokens_of(next.seat[row]) + next.position[row]));
    });
    __syncwarp();
    send_step<kRows>(arguments_, thread_.lane, next, batch_.reports);
    if (next.width > 0 || thread_.lane != 0) return;
    Mailbox& box = *arguments_.mail.box;
    store_to_host(reinterpret_cast<int*>(&box.version_seen),
                  static_cast<int>(batch_.version | (shared_.must_end ? HostState::kHalt : 0)));
    store_to_host(&box.steps, control().steps_done);
  }

  // For a whole warp.
  template <class Condition>
  [[nodiscard]] __device__ Seats seats_where(Condition condition) const {
    return rows_where<kMaxSeats>(thread_.lane, condition);
  }

  __device__ void report(unsigned index, const Outcome& outcome) const {
    store_to_host(arguments_.mail.box->reports + index % kReports, outcome.word());
  }

  const Arguments& arguments_;
  const Thread& thread_;
  Scratch& shared_;
  Batch& batch_;
};

}  // namespace onekernel::device
