// The courier: the warp that brings a worker's records, waits for its events and signals them.
//
// The task threads meet it once before their first task, once in each task that waits, and once or twice
// after each task. Its acquires come before such a meeting and its releases after one, so they cover the
// whole block.
#pragma once

#include "tensor/device/task.cuh"

namespace onekernel::tensor::device {

__device__ __forceinline__ Word address_of(Word place, const Word* bases) {
  return bases[place >> kOffsetBits] + (place & ((Word{1} << kOffsetBits) - 1));
}

// Where the record after the one at `at` goes.
__device__ __forceinline__ int other_record(const Launch& launch, int at) {
  return at == launch.records_at ? at + launch.record_bytes : launch.records_at;
}

class Courier {
 public:
  __device__ Courier(const Launch& launch, const Word* bases) : launch_(launch), bases_(bases) {}

  __device__ __forceinline__ void run() {
    unsigned& launches = launch_.counters[blockIdx.x].value;
    launch_number_ = launches + 1;
    RecordPlace place = launch_.workers[blockIdx.x].first;
    int at = launch_.records_at;
    start_fetch(place, at);
    finish_fetch(place, at);
    sync_with_courier();
#pragma unroll 1
    while (place.task_pieces > 0) {
      const TaskRecord& record = *shared_at<TaskRecord>(at);
      links_at_ = at + sizeof(TaskRecord) + place.stage_pieces * kPieceBytes;
      place = record.next;
      at = other_record(launch_, at);
      start_fetch(place, at);
      note(record, &TaskTimes::started);
      if (record.waits > 0) {
        wait(record);
        sync_with_courier();
      }
      note(record, &TaskTimes::inputs_ready);
      finish_fetch(place, at);
      sync_with_courier();
#pragma unroll 1
      for (int i = thread_.lane; i < record.signals; i += kLanes)
        release_increment(&launch_.counters[link_at(record.waits + i).counter].value);
      note(record, &TaskTimes::finished);
      const bool signals_first = record.signals_first;
      __syncwarp();  // after which the next fetch overwrites the record
      if (signals_first) sync_with_courier();
    }
    if (thread_.lane == 0) launches = launch_number_;
  }

 private:
  [[nodiscard]] __device__ Link link_at(int index) const {
    return *shared_at<Link>(links_at_ + index * sizeof(Link));
  }

  __device__ void start_fetch(const RecordPlace& place, int to) const {
    constexpr int kHead = sizeof(TaskRecord) / kPieceBytes;
#pragma unroll 1
    for (int i = thread_.lane; i < place.task_pieces + place.stage_pieces; i += kLanes) {
      int from = place.task_at + i;
      if (i >= kHead)
        from = i < kHead + place.stage_pieces ? place.stage_at + i - kHead : from - place.stage_pieces;
      start_copy<Reuse::likely>(to + i * kPieceBytes,
                                reinterpret_cast<Word>(launch_.records) + from * Word{kPieceBytes},
                                kPieceBytes);
    }
    group_copies();
  }

  __device__ void finish_fetch(const RecordPlace& place, int to) const {
    wait_for_copies<0>();
    __syncwarp();
    Word* words = shared_at<Word>(to + sizeof(TaskRecord));
#pragma unroll 1
    for (int i = thread_.lane; i < place.tensors; i += kLanes) words[i] = address_of(words[i], bases_);
    __syncwarp();
  }

  // It counts polls and not time, which also passes while the kernel is switched out. Once it has given up it
  // never waits again: the worker runs out on garbage, which Checked terms keep in bounds, and still sends
  // every signal, so the counters are right for the next launch.
  __device__ void wait(const TaskRecord& record) {
    int polls = 0;
#pragma unroll 1
    for (int first = 0; first < record.waits && !gave_up_; first += kLanes) {
      const Link link = link_at(lesser(first + thread_.lane, record.waits - 1));
      const unsigned* counter = &launch_.counters[link.counter].value;
      const unsigned count = link.producers * launch_number_;
      // The comparison survives the counter's wrapping round.
      while (!gave_up_ && !__all_sync(kAllLanes, static_cast<int>(load_acquire(counter) - count) >= 0))
        gave_up_ = ++polls >= launch_.wait_polls;
      if (gave_up_ && thread_.lane == 0) store_system(&launch_.mailbox->stuck_task, record.task + 1);
    }
    __syncwarp();
  }

  __device__ void note(const TaskRecord& record, long long TaskTimes::* moment) const {
    if (launch_.trace != nullptr && thread_.lane == 0) launch_.trace[record.task].*moment = nanoseconds();
  }

  const Launch& launch_;
  const Word* bases_;
  Thread thread_;
  unsigned launch_number_ = 0;
  int links_at_ = 0;  // of the current task
  bool gave_up_ = false;
};

}  // namespace onekernel::tensor::device
