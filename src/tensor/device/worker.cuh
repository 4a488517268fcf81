// The kernel: a block for each worker, of the threads that run its tasks, its courier and its prefetcher.
#pragma once

#include "tensor/device/courier.cuh"
#include "tensor/device/custom.cuh"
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
  // What it asks for at once. With less, its own instructions would set the pace.
  static constexpr int kWindowBytes = 16 << 10;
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
  // A window at a time: a piece of each of a strip's lines, as a Stream reads them.
  __device__ void fetch(const Span& span) {
    const Word start = address_of(span.start, bases_);
    const bool small = span.lines * span.line_bytes <= kSmallSpanBytes;
    const int end = span.position + span.lines * span.line_bytes;
    const int width = span.lines == 1 ? kWindowBytes : kWindowBytes / kStripColumns;
    int position = span.position;
#pragma unroll 1
    for (int strip = 0; strip < span.lines; strip += kStripColumns) {
      const int lines = lesser(kStripColumns, span.lines - strip);
#pragma unroll 1
      for (int first = 0; first < span.line_bytes; first += width) {
        const int bytes = lesser(width, span.line_bytes - first);
        position += lines * bytes;
        // The tasks never stand still for ever, and end at kFinished.
        int asked = control().position;
        for (; position - launch_.prefetch_bytes > asked; asked = control().position) __nanosleep(kSleepNs);
        if (!small && asked >= end) return;
        if (!small && asked >= position) continue;
        keep_pace(lines * bytes);
        request(start + static_cast<Word>(strip * span.pitch) + first, bytes, lines, span.pitch);
      }
    }
  }

  __device__ void keep_pace(int bytes) {
    // No window takes more cycles than it has bytes. So a longer time ahead is one behind, wrapped round.
    while (due_ - cycles() <= kWindowBytes) __nanosleep(kSleepNs);
    if (const unsigned now = cycles(); now - due_ > kSlackCycles) due_ = now - kSlackCycles;
    due_ += quotient(bytes, launch_.prefetch_bytes_per_cycle);
  }

  // Of the whole pieces inside, since those at the edges may not be the tensor's.
  __device__ static void request(Word from, int bytes, int lines, Integer pitch) {
    const int skipped = static_cast<int>((0 - from) % kPieceBytes);
    const int whole = (bytes - skipped) & -kPieceBytes;
    if (whole <= 0) return;
    from += skipped;
#pragma unroll 1
    for (int line = 0; line < lines; ++line, from += pitch) prefetch(from, whole);
  }

  const Launch& launch_;
  const Word* bases_;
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
    if (run_body(record.body, at)) store_system(&launch.mailbox->failed_stage, record.stage + 1);
    more = record.next.task_pieces > 0;
    const bool signals_first = record.signals_first;
    __syncwarp();
    sync_with_courier();
    if (signals_first) sync_with_courier();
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
