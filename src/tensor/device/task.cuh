// A task as its body sees it, and the teams of threads that share a row.
//
// A generated body has
//   Index, an integer that holds its loops; Output, an element type; and its numbers, such as depth(task);
//   Stats, a struct that take_stats() fills; and formulas, of which Result also has address().
// A formula is evaluated in two halves, so that a thread can have the reads of kAtOnce points in flight:
//   Reads fetch(task, at)                        reads all that depends on no stat and no product
//   value(task, at, reads, stats, product)       computes the rest
// Every point that it is given lies inside the loops: a thread past an edge repeats the last one.
#pragma once

#include "tensor/device/terms.cuh"

namespace onekernel::tensor::device {

struct Control {
  Word exchange[kTaskThreads];
  volatile int position;  // how far along the worker's spans its tasks have asked for themselves
};
static_assert(sizeof(Control) <= kScratchAt);

__device__ __forceinline__ Control& control() { return *shared_at<Control>(0); }

class Task {
 public:
  __device__ explicit Task(int record_at) : record_at_(record_at) {}

  [[nodiscard]] __device__ const TaskRecord& record() const { return *shared_at<TaskRecord>(record_at_); }

  // One of the stage's words: an address, or a number that the source leaves open.
  template <class T>
  [[nodiscard]] __device__ T word(int index) const {
    return *shared_at<T>(record_at_ + static_cast<int>(sizeof(TaskRecord) + index * sizeof(Word)));
  }
  template <class T>
  [[nodiscard]] __device__ T* tensor(int index) const {
    return global_at<T>(word<Word>(index));
  }

  // Every thread calls it once, before it touches any tensor that a stage writes.
  __device__ void wait() const {
    if (record().waits > 0) sync_with_courier();
  }

  // It has no branch, which would keep later reads from starting.
  template <class Index>
  __device__ Index checked(Integer index, Index size) {
    const bool inside = static_cast<Word>(index) < static_cast<Word>(size);
    failed |= !inside;
    return inside ? static_cast<Index>(index) : 0;
  }

  Thread thread;
  bool failed = false;

 private:
  int record_at_;
};

// The 2^bits threads that share a row. They are neighbours if `shift` is 0. Else it is kTaskBits - bits, and
// neighbours have neighbouring rows.
struct Team {
  int bits;
  int shift;
  int member;
  int row;

  __device__ Team(const Thread& thread, int team_bits, int team_shift)
      : bits(team_bits),
        shift(team_shift),
        member((thread.index >> shift) & (size() - 1)),
        row(shift == 0 ? thread.index >> bits : thread.index & (rows() - 1)) {}

  [[nodiscard]] __device__ int size() const { return 1 << bits; }
  // That the block takes at once.
  [[nodiscard]] __device__ int rows() const { return kTaskThreads >> bits; }

  // Combines the members' values, in an order that only the team's shape decides. The whole block calls it.
  template <class Stat, class Value>
  [[nodiscard]] __device__ __forceinline__ Value combined(const Thread& thread, Value value) const {
    const int end = size() << shift;
    for (int distance = 1 << shift; distance < lesser(end, kLanes); distance *= 2)
      value = Stat::combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    const int step = (1 << shift) < kLanes ? kLanes : 1 << shift;
    if (step >= end) return value;
    auto* values = reinterpret_cast<Value*>(control().exchange);
    values[thread.index] = value;
    sync_task_threads();
    const int first = thread.index & ~(end - step);
    value = values[first];
    for (int other = step; other < end; other += step) value = Stat::combine(value, values[first + other]);
    sync_task_threads();
    return value;
  }
};

// A stat of the team's row. The whole block calls it.
template <class Body, class Stat, class Index>
__device__ __forceinline__ auto reduce(Task& task, const Team& team, Point<Index> at,
                                       const typename Body::Stats& stats) {
  const Index depth = Body::depth(task);
  auto total = Stat::identity();
#pragma unroll 1
  for (Index first = team.member; first < depth; first += Stat::kAtOnce * team.size()) {
    typename Stat::Reads reads[Stat::kAtOnce];
#pragma unroll
    for (int i = 0; i < Stat::kAtOnce; ++i) {
      at.depth = lesser<Index>(first + i * team.size(), depth - 1);
      reads[i] = Stat::fetch(task, at);
    }
    auto part = Stat::identity();
#pragma unroll
    for (int i = 0; i < Stat::kAtOnce; ++i) {
      at.depth = lesser<Index>(first + i * team.size(), depth - 1);
      const auto value = Stat::value(task, at, reads[i], stats, 0);
      part = Stat::combine(part, first + i * team.size() < depth ? value : Stat::identity());
    }
    total = Stat::combine(total, part);
  }
  return team.template combined<Stat>(task.thread, total);
}

template <class Body, class Index>
__device__ __forceinline__ void store_result(Task& task, Point<Index> at,
                                             const typename Body::Result::Reads& reads,
                                             const typename Body::Stats& stats, float product) {
  using Output = typename Body::Output;
  using Result = typename Body::Result;
  task.tensor<Output>(0)[Result::address(task, at, reads, stats, product)] =
      Output::nearest(Result::value(task, at, reads, stats, product));
}

}  // namespace onekernel::tensor::device
