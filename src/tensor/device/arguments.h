// What the host hands to a tensor graph's kernel, and what comes back. Both compile this file.
#pragma once

#include "ops/layout.h"

namespace onekernel::tensor::device {

constexpr int kLanes = 32;
constexpr int kTaskBits = 8;
constexpr int kTaskThreads = 1 << kTaskBits;
static_assert(kTaskThreads == kWarps * kLanes);
// Two more warps: the courier and the prefetcher.
constexpr int kBlockThreads = kTaskThreads + 2 * kLanes;

// What one asynchronous copy moves, and the alignment that it needs.
constexpr int kPieceBytes = 16;

// Whether what is copied will be read again soon. If not, it leaves L2 before what has only been prefetched.
enum class Reuse : unsigned char { likely, none };

// ---- Tables ----

using Word = unsigned long long;

// A place in a tensor is a word: which of the launch's bases, above this many bits of offset in bytes. Base 0
// is the workspace, and the arguments follow.
constexpr int kOffsetBits = 48;

// Where the two parts of a record lie in the table, in pieces. All tasks of a stage share the second.
struct RecordPlace {
  int task_at;
  int task_pieces;  // or 0, if the worker has no more tasks
  int stage_at;
  int stage_pieces;
  int tensors;  // the stage's first words are its output and operands, and its body's numbers follow
};

struct Link {
  unsigned counter;
  unsigned producers;
};

// In the table its links follow it: first the waits, then the signals. In shared memory, the stage's words
// come in between.
struct alignas(kPieceBytes) TaskRecord {
  long long first_row;
  long long end_row;
  long long first_column;
  long long end_column;
  RecordPlace next;
  int task;
  int stage;
  int body;
  int waits;
  int signals;
  int position;         // of its right operand, in bytes along the worker's spans
  bool right_is_ready;  // whether that may be read before the wait
  bool signals_first;   // whether the next task starts only once the signals have left
};

// Memory that a worker will read, for its prefetcher.
struct Span {
  Word start;
  long long pitch;  // a multiple of kPieceBytes, if there are several lines
  int lines;
  int line_bytes;
  int position;  // in bytes, along all that the worker streams
};
// Norm weights and biases are this small. They are fetched even if the tasks seem to have passed them.
constexpr int kSmallSpanBytes = 32 << 10;

struct WorkerRecord {
  RecordPlace first;
  int first_span;
  int end_span;
};

// Counters only grow, so a set that starts at zero serves any number of launches, one after another. The
// first ones count each worker's launches, and the rest are the events.
struct alignas(32) Counter {
  unsigned value;
};

// In mapped host memory. Each is an index plus one, or 0.
struct Mailbox {
  int failed_stage;
  int stuck_task;
};

// In nanoseconds.
struct TaskTimes {
  long long started;
  long long inputs_ready;
  long long finished;
};

// The kernel's first parameter. Its second is the bases.
struct Launch {
  const WorkerRecord* workers;
  const char* records;
  const Span* spans;
  Counter* counters;
  Mailbox* mailbox;
  TaskTimes* trace;  // for each task, or null
  int records_at;    // in shared memory, where two of `record_bytes` take turns
  int record_bytes;
  int wait_polls;
  int prefetch_bytes;
  int prefetch_bytes_per_cycle;
};

// A kernel's parameters may have 32,764 bytes.
constexpr int kMostArguments = 4000;

// A custom stage's table has, for each tile, the output's box and then each operand's: the offset of its
// first element, and its start and size on each axis.
ONEKERNEL_SHARED constexpr int box_words(int rank) { return 1 + 2 * rank; }

// ---- Shared memory: a control block, the tasks' scratch, then the records ----

constexpr int kScratchAt = kTaskThreads * 8 + 128;

// What a custom operator may use.
constexpr int kCustomScratchBytes = 32 << 10;

// A tile holds a line of this many bytes of depth for each of its rows or columns, or the transpose of that.
constexpr int kTileDepthBytes = 128;

// Eight lines start in different banks: those along the depth are swizzled, and the others padded by a piece.
// A copy into padded lines of 128 bytes would read some of L2's sectors twice.
ONEKERNEL_SHARED constexpr int tile_bytes(int element_bytes, bool along_depth, int outer) {
  return along_depth ? outer * kTileDepthBytes
                     : kTileDepthBytes / element_bytes * (outer * element_bytes + kPieceBytes);
}

// A skinny matmul has this many rows at most, and its warps take the columns in strips.
constexpr int kSkinnyRows = 16;
constexpr int kStripColumns = 16;
constexpr int kSumsPadding = 4;

// Any other has square tiles of sums, and this many pairs of operand tiles on their way.
constexpr int kTiledSide = 64;
constexpr int kTiledSlots = 3;
constexpr int kTiledOperandBytes = kTiledSide * (kTileDepthBytes + kPieceBytes);
constexpr int kTiledSumsAt = kScratchAt + kTiledSlots * 2 * kTiledOperandBytes;
constexpr int kTiledStatsAt = kTiledSumsAt + kTiledSide * (kTiledSide + kSumsPadding) * 4;

}  // namespace onekernel::tensor::device
