// The first worker takes in the host's wishes.
#pragma once

#include "device/loop_scratch.cuh"
#include "device/ranks.cuh"

namespace onekernel::device {

// For all task threads.
template <class Kernel>
class Wishes {
 public:
  __device__ Wishes(const Arguments& arguments, const Thread& thread)
      : arguments_(arguments),
        thread_(thread),
        shared_(scratch<LoopScratch<Kernel::kRows>>()),
        batch_(shared_.batch) {}

  __device__ __forceinline__ void take() {
    if (thread_.index < kMaxSeats) {
      const unsigned long long word = acquire_system(
          reinterpret_cast<const unsigned long long*>(arguments_.mail.box->wishes + thread_.index));
      shared_.wishes[thread_.index] = {static_cast<int>(word & 0xFFFFFFFFU), static_cast<int>(word >> 32)};
    }
    sync_task_threads();
    const Seats changed = rows_where<kMaxSeats>(thread_.lane, [&](int seat) {
      const Seat& own = batch_.seats[seat];
      const Wish wish = shared_.wishes[seat];
      return wish.serial != own.serial || (own.state != Seat::kEmpty && wish.limit > own.limit);
    });
    sync_task_threads();
#pragma unroll 1
    for (Seats left = changed; left != 0; left &= left - 1) equip(first_of(left));
    sync_task_threads();
    if (thread_.index < kMaxSeats && batch_.seats[thread_.index].follow(shared_.wishes[thread_.index].limit))
      report(arguments_, atomicAdd(&batch_.reports, 1), {thread_.index, kNoToken, Ending::left});
    if (thread_.index == 0) batch_.version = shared_.version;
    sync_task_threads();
  }

 private:
  // The next step releases it.
  template <class Word>
  __device__ void tell_ranks(Word* own, Word word) const {
    for_copies<Kernel::kRanks>(arguments_.ranks, own, [&](Word* to) { *to = word; });
  }

  // Brings over what a new sequence, or one with more pages, needs.
  __device__ __forceinline__ void equip(int seat) {
    const Mail& mail = arguments_.mail;
    const Wish wish = shared_.wishes[seat];
    const bool is_new = wish.serial != batch_.seats[seat].serial;
    const int had = is_new ? 0 : batch_.seats[seat].limit / kPagePositions;
    if (is_new && thread_.index < sizeof(Sequence) / 4)
      tell_ranks(reinterpret_cast<unsigned*>(arguments_.sequences + seat) + thread_.index,
                 reinterpret_cast<unsigned*>(&shared_.entering)[thread_.index] = load_system(
                     reinterpret_cast<const unsigned*>(mail.box->sequences + seat) + thread_.index));
#pragma unroll 1
    for (int page = had + thread_.index; page < wish.limit / kPagePositions; page += kTaskThreads)
      tell_ranks(arguments_.pages + mail.pages_at(seat) + page,
                 static_cast<int>(load_system(mail.pages + mail.pages_at(seat) + page)));
    if (!is_new) return;
    sync_task_threads();
    if (thread_.index == 0) {
      batch_.seats[seat].enter(wish.serial, shared_.entering);
      if constexpr (Kernel::kHasTrees)
        scratch<TreeScratch<Kernel::kRows>>().round.enter(seat, shared_.entering);
    }
    if constexpr (Kernel::kHasTrees) copy_tokens(seat, shared_.entering);
    if (shared_.entering.sampling.adjusts()) write_history(seat, shared_.entering);
    sync_task_threads();
  }

  // Drafts look back at them.
  __device__ __forceinline__ void copy_tokens(int seat, const Sequence& sequence) const {
    constexpr int kAtOnce = 8;
    const int* from = arguments_.mail.tokens_of(seat);
    int* to = arguments_.trees.tokens + (from - arguments_.mail.tokens);
#pragma unroll 1
    for (int first = (sequence.drafting == Drafting::never ? sequence.cached : 0) + thread_.index;
         first < sequence.given; first += kAtOnce * kTaskThreads) {
      const auto position = [&](int i) { return min(first + i * kTaskThreads, sequence.given - 1); };
      unsigned ids[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) ids[i] = load_system(from + position(i));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) to[position(i)] = static_cast<int>(ids[i]);
    }
  }

  __device__ __forceinline__ void write_history(int seat, const Sequence& sequence) const {
    History* history = arguments_.histories + 1LL * seat * Kernel::kVocabulary;
#pragma unroll 4
    for (int id = thread_.index; id < Kernel::kVocabulary; id += kTaskThreads) history[id] = {};
    sync_task_threads();
#pragma unroll 1
    for (int position = thread_.index; position < sequence.given; position += kTaskThreads) {
      unsigned* uses = &history[load_system(arguments_.mail.tokens_of(seat) + position)].uses;
      position < sequence.prompt_length ? atomicOr(uses, History::kInPrompt) : atomicAdd(uses, 1);
    }
#pragma unroll 1
    for (int i = thread_.index; i < sequence.sampling.biases; i += kTaskThreads) {
      const Bias* bias = arguments_.mail.biases_of(seat) + i;
      history[load_system(&bias->id)].bias = __uint_as_float(load_system(&bias->value));
    }
  }

  const Arguments& arguments_;
  const Thread& thread_;
  LoopScratch<Kernel::kRows>& shared_;
  Batch& batch_;
};

}  // namespace onekernel::device
