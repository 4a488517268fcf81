// The kernel: a block for each worker, of the threads that run its tasks, its courier and its prefetcher.
#pragma once

#include "tensor/device/courier.cuh"
#include "tensor/device/map.cuh"
#include "tensor/device/skinny.cuh"
#include "tensor/device/tiled.cuh"

namespace onekernel::tensor::device {

template <int kCount>
struct Bases {
  Word addresses[kCount];
};

// One thread that brings the worker's spans into L2, so that memory stays busy while the tasks wait. It keeps
// a bounded distance ahead of them, and a steady pace: hand-offs would queue behind a burst.
class Prefetcher {
  // How far it may fall behind its pace and still catch up. It is more than a short sleep takes.
  static constexpr int kSlackCycles = 1024;
  static constexpr unsigned kSleepNs = 64;

 public:
  __device__ Prefetcher(const Launch& launch, const Word* bases) : launch_(launch), bases_(bases) {}

  __device__ __forceinline__ void run() {
    const WorkerRecord& worker = launch_.workers[blockIdx.x];
    const int end = worker.end_span;
    if (worker.first_span == end) return;
    Span next = launch_.spans[worker.first_span];
#pragma unroll 1
    for (int i = worker.first_span + 1; i <= end && control().position != kFinished; ++i) {
      const Span span = next;
      next = launch_.spans[lesser(i, end - 1)];
      fetch(span);
    }
  }

  static constexpr int kFinished = 0x7FFFFFFF;

 private:
  __device__ void fetch(const Span& span) {
    const Word start = address_of(span.start, bases_);
    const bool small = span.lines * span.line_bytes <= kSmallSpanBytes;
    const int end = position_ + span.lines * span.line_bytes;
#pragma unroll 1
    for (int strip = 0; strip < span.lines && (small || control().position < end); strip += kStripColumns) {
      const int lines = lesser(kStripColumns, span.lines - strip);
#pragma unroll 1
      for (int first = 0; first < span.line_bytes; first += kRequestBytes) {
        const int bytes = lesser(kRequestBytes, span.line_bytes - first);
        position_ += lines * bytes;
        // The tasks never stand still for ever, and end at kFinished.
        while (position_ - launch_.prefetch_bytes > control().position) __nanosleep(kSleepNs);
#pragma unroll 1
        for (int line = strip; line < strip + lines && (small || control().position < position_); ++line)
          request(start + static_cast<Word>(line * span.pitch) + first, bytes);
      }
    }
    position_ = end;
  }

  // Of the whole pieces inside, since those at the edges may not be the tensor's.
  __device__ void request(Word from, int bytes) {
    const int skipped = static_cast<int>((0 - from) % kPieceBytes);
    if (bytes - skipped < kPieceBytes) return;
    while (static_cast<int>(due_ - cycles()) > 0 && due_ - cycles() <= kRequestBytes)
      __nanosleep(kSleepNs / 2);
    if (const unsigned now = cycles(); now - due_ > kSlackCycles) due_ = now - kSlackCycles;
    due_ += quotient(bytes, launch_.prefetch_bytes_per_cycle);
    prefetch(from + skipped, (bytes - skipped) / kPieceBytes * kPieceBytes);
  }

  const Launch& launch_;
  const Word* bases_;
  int position_ = 0;
  unsigned due_ = cycles();
};

// `run_body` takes a body's number and where its task's record is, and says whether a Checked term failed.
template <class RunBody>
__device__ __forceinline__ void run_tasks(const Launch& launch, RunBody run_body) {
  sync_with_courier();
  bool more = true;
#pragma unroll 1
  for (int at = launch.records_at; more; at = other_record(launch, at)) {
    const TaskRecord& record = *shared_at<TaskRecord>(at);
    if (threadIdx.x == 0) control().position = record.position;
    if (run_body(record.body, at)) store_to_host(&launch.mailbox->failed_stage, record.stage + 1);
    more = record.next.task_pieces > 0;
    __syncwarp();
    sync_with_courier();
  }
  if (threadIdx.x == 0) control().position = Prefetcher::kFinished;
}

// Bodies are functions of their own, so the compiler's time grows only in step with their number.
template <class Body>
__device__ __noinline__ bool run_task(int record_at) {
  Task task(record_at);
  Body::run(task);
  return task.failed;
}

template <class RunBody>
__device__ __forceinline__ void run_block(const Launch& launch, const Word* bases, RunBody run_body) {
  if (threadIdx.x == 0) control().position = 0;
  __syncthreads();
  const Thread thread;
  if (thread.warp < kWarps) {
    run_tasks(launch, run_body);
  } else if (thread.warp == kWarps) {
    Courier(launch, bases).run();
  } else if (thread.lane == 0) {
    Prefetcher(launch, bases).run();
  }
}

}  // namespace onekernel::tensor::device
