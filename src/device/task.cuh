// A task as its operator sees it, and the hand-offs around it.
//
// A generated body has
//   Operator, Output (a dtype), kPolled, AnchorType, Format (of its matrix), kModel, kHasTrees, kRows (of a
//   step) and kMostColumns (of any of its tasks); kMembers, of each team, and kExchanges, if its operator has
//   memory for that; kStagesInput, if all tasks of a matmul are a team that first evaluates its input;
//   kHasPlainInput, if that is nothing but a read; kIsRouted; kRanks, that its output goes to; Operands, a
//   pointer for each, made from a Record, and if it is routed, the `expert`; the formulas Prologue0,
//   Prologue1, ... and Epilogue.
#pragma once

#include "device/formula.cuh"
#include "device/ranks.cuh"

namespace onekernel::device {

// A task's words, spread over the lanes of a warp. Only a whole warp may read them.
template <int kRows>
class Record {
 public:
  // The first row comes through shared memory. A register that is idle for a whole task is the first that the
  // compiler spills, and storing it would wait for memory. Without feeders there are more registers, and
  // waiting for a copy would wait for the whole ring.
  __device__ void fetch(const Arguments& arguments, int index, const Thread& thread) {
    const unsigned* words = arguments.tasks + index * kRows * kLanes + thread.lane;
    if constexpr (kHasFeeders) start_word_copy(control().next_record[thread.index], words);
#pragma unroll
    for (int row = kHasFeeders ? 1 : 0; row < kRows; ++row)
      load_constant<4>(rows_ + row, words + row * kLanes);
  }

  // Once after each fetch, and before the next.
  [[nodiscard]] __device__ Record take(const Thread& thread) const {
    if constexpr (!kHasFeeders) return *this;
    wait_for_word_copies();
    Record record = *this;
    record.rows_[0] = control().next_record[thread.index];
    return record;
  }

  __device__ int operator[](int word) const {
    return static_cast<int>(__shfl_sync(kAllLanes, rows_[word / kLanes], word % kLanes));
  }

 private:
  unsigned rows_[kRows] = {};
};

// Turns a record's offsets into this step's pointers.
template <class AnyRecord>
struct Binder {
  const Arguments& arguments;
  const AnyRecord& record;
  Thread thread;
  int steps_done;  // by the task's model
  int model = 0;

  template <class T>
  __device__ T* bind(int word, bool polled) const {
    const long long offset = static_cast<long long>(static_cast<unsigned>(record[word])) * kOffsetUnit;
    return reinterpret_cast<T*>(arguments.memory + offset +
                                (polled && steps_done % 2 == 1 ? arguments.models[model].twin_distance : 0));
  }
};

// Records a moment of a task, if the launch is traced.
__device__ __forceinline__ void note(const Arguments& arguments, const Thread& thread, int task,
                                     long long TraceRecord::* moment) {
  if (arguments.trace != nullptr && thread.index == 0) arguments.trace[task].*moment = nanoseconds();
}

// For a whole warp, whose lanes may each have their own counter. Counters only grow, and the comparison
// survives their wrapping round.
__device__ __forceinline__ void wait_for_count(const Counter& counter, unsigned count) {
  wait_until([&] { return static_cast<int>(load_acquire(&counter.value) - count) >= 0; });
}

__device__ __forceinline__ void wait_for_events(const Arguments& arguments, const Thread& thread,
                                                const Link* links, int count, int steps_done) {
  if (count == 0) return;
#pragma unroll 1
  for (int first = thread.warp * kLanes; first < count; first += kTaskThreads) {
    const Link link = links[min(first + thread.lane, count - 1)];
    wait_for_count(arguments.counters[link.counter], link.producers * (steps_done + 1U));
  }
  sync_task_threads();
}

__device__ __forceinline__ void signal_events(const Arguments& arguments, const Thread& thread,
                                              const Link* links, int count) {
  if (count == 0) return;
  sync_task_threads();
#pragma unroll 1
  for (int i = thread.index; i < count; i += kTaskThreads)
    release_increment(&arguments.counters[links[i].counter].value);
}

template <class Body>
struct Task {
  using Output = typename Body::Output;
  static constexpr int kColumns = Body::template Epilogue<1>::kColumns;

  const Arguments& arguments;
  Thread thread;
  int id;
  int begin;
  int end;
  Output* output;
  typename Body::AnchorType* cache;
  typename Body::Operands operands;
  int member = 0;
  int meeting = 0;
  float* exchange = nullptr;
  const typename Body::AnchorType* next_cache = nullptr;

  template <class AnyBinder>
  __device__ explicit Task(const AnyBinder& binder)
      : arguments(binder.arguments),
        thread(binder.thread),
        id(binder.record[kTaskWord]),
        begin(binder.record[kBeginWord]),
        end(binder.record[kEndWord]),
        output(binder.template bind<Output>(kOutputWord, Body::kPolled)),
        cache(binder.template bind<typename Body::AnchorType>(kCacheWord, false)),
        operands(binder) {
    if constexpr (Body::kMembers > 1) member = binder.record[kMemberWord];
    if constexpr (Body::kRows == kBatchWidth) meeting = binder.record[kMeetingWord];
    if constexpr (Body::kExchanges)
      next_cache = binder.template bind<typename Body::AnchorType>(kNextCacheWord, false);
    if constexpr (Body::kExchanges) exchange = binder.template bind<float>(kExchangeWord, false);
  }

  // In the part of the output that a rank writes.
  __device__ static int index_of(int token, int column, int rank) {
    constexpr int kPitch = static_cast<int>(row_pitch(kColumns));
    return static_cast<int>(
        activation_index(Body::kRows, token, rank * kPitch + column, Body::kRanks * kPitch));
  }

  // One column of a 32-bit output.
  __device__ void store(int token, int column, float value) const { put(token, column, Output::word(value)); }

  // Two columns from an even one. Past an odd row's end is padding.
  __device__ void store(int token, int column, float first, float second) const {
    if constexpr (sizeof(Output) == 2) {
      put(token, column, Output::word(first, second));
    } else if constexpr (Body::kRanks > 1) {
      put(token, column, Output::word(first), Output::word(second));
    } else {
      store(token, column, first);
      store(token, column + 1, second);
    }
  }

  // Likewise four.
  __device__ void store(int token, int column, float4 values) const {
    if constexpr (sizeof(Output) == 2) {
      put(token, column, Output::word(values.x, values.y), Output::word(values.z, values.w));
    } else {
      put(token, column, Output::word(values.x), Output::word(values.y));
      put(token, column + 2, Output::word(values.z), Output::word(values.w));
    }
  }

  // One word or two.
  template <class... Words>
  __device__ __forceinline__ void put(int token, int column, Words... words) const {
    if constexpr (Body::kRanks > 1) delay_link(arguments.ranks);
    Output* own = output + index_of(token, column, Body::kRanks > 1 ? arguments.ranks.own : 0);
    for_copies<Body::kRanks>(arguments.ranks, own, [&](Output* to) {
      if constexpr (Body::kRanks == 1 && sizeof...(words) == 1) store_relaxed(to, words...);
      if constexpr (Body::kRanks == 1 && sizeof...(words) == 2) store_pair(to, words...);
      if constexpr (Body::kRanks > 1 && sizeof...(words) == 1)
        store_system(reinterpret_cast<int*>(to), static_cast<int>(words)...);
      if constexpr (Body::kRanks > 1 && sizeof...(words) == 2) store_pair_system(to, words...);
    });
  }

  // Marks the twin as not yet written for the next step, in the rows that the last step wrote, and in every
  // rank's part. The steps' ends order this after that step's reads and before the next one's.
  __device__ void clear_twin(int steps_done, int from, int to) const {
    constexpr int kPerWord = 4 / sizeof(Output);
    char* twin = reinterpret_cast<char*>(output) +
                 (steps_done % 2 == 1 ? -1 : 1) * arguments.models[Body::kModel].twin_distance;
    // The last warps do it, since the first ones have just had the most to do.
#pragma unroll 1
    for (int token = kWarps - 1 - thread.warp; token < control().previous_width[Body::kModel];
         token += kWarps)
#pragma unroll 1
      for (int column = from + thread.lane * kPerWord; column < to; column += kLanes * kPerWord)
#pragma unroll
        for (int rank = 0; rank < Body::kRanks; ++rank)
          store_relaxed(reinterpret_cast<Output*>(twin) + index_of(token, column, rank), kUnwritten);
  }

  // In the batch kernel, attention does that itself, once its first pages are on their way.
  __device__ void wait_for_inputs() const {
    if (meeting >= 0)
      wait_for_events(arguments, Thread(), arguments.links + meeting, 1, control().runs[Body::kModel]);
  }

  // The later parts of a routed task have no id.
  __device__ void note_inputs_ready() const {
    if (!Body::kIsRouted || id >= 0) note(arguments, thread, id, &TraceRecord::inputs_ready);
  }
};

__device__ inline int step_width() { return control().step.width; }

// For a whole warp, once this rank has done what the call is for.
template <int kRanks>
__device__ __forceinline__ void meet_ranks(const Arguments& arguments, int lane, int call,
                                           bool waits = true) {
  const RollCall roll(arguments.ranks, control().steps_done, call);
  if (!__any_sync(kAllLanes, control().given_up)) roll.answer<kRanks>(lane);
  if (waits) wait_until([&] { return roll.has_answer<kRanks>(lane); });
}

// In the batch kernel, the first task of a stage that sends its output ends last, once all ranks' have
// arrived.
template <class Body, class AnyBinder>
__device__ __forceinline__ void end_sending_stage(const AnyBinder& binder) {
  sync_task_threads();
  if (binder.thread.warp != 0) return;
  const Link end = binder.arguments.links[binder.record[kLinksWord] + binder.record[kWaitsWord]];
  wait_for_count(binder.arguments.counters[end.counter],
                 end.producers * (control().runs[Body::kModel] + 1U) - 1);
  meet_ranks<Body::kRanks>(binder.arguments, binder.thread.lane, static_cast<int>(end.counter));
}

template <class Body, class AnyBinder, class Ring>
__device__ __forceinline__ void run_task(AnyBinder binder, Ring& ring) {
  binder.model = Body::kModel;
  const Task<Body> task(binder);
  Body::Operator::run(task, ring);
  if constexpr (Body::kRanks > 1 && Body::kRows == kBatchWidth)
    if (task.begin == 0) end_sending_stage<Body>(binder);
  const auto steps_done = [&] { return Body::kHasTrees ? control().runs[Body::kModel] : binder.steps_done; };
  if constexpr (Body::kPolled && Body::kIsRouted) {
    const auto begin_of = [&](int member) {
      return 2 * share_begin(Task<Body>::kColumns / 2, member, Body::kMembers);
    };
    task.clear_twin(steps_done(), begin_of(task.member), begin_of(task.member + 1));
  } else if (Body::kPolled && task.member == Body::kMembers - 1) {
    // In any other team, the last member is the likeliest to be idle.
    task.clear_twin(steps_done(), task.begin, task.end);
  }
}

}  // namespace onekernel::device
