// What the host hands to the kernel, and what comes back. Both compile this file.
#pragma once

#include "formats/span.h"
#include "runtime/mailbox.h"
#include "runtime/round.h"
#include "runtime/sampling.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel::device {

constexpr int kLanes = 32;
constexpr int kTaskThreads = kWarps * kLanes;
// Without feeders a block has only these, or each thread could have just 168 registers.
#ifdef ONEKERNEL_NO_FEEDERS
constexpr bool kHasFeeders = false;
#else
constexpr bool kHasFeeders = true;
#endif
// With them, one more group of four warps holds the feeders, the watchdog and the scout.
constexpr int kBlockThreads = kTaskThreads + 4 * kLanes;
// The block starts with an even share of the SM's registers, which the two kinds of warp then redivide.
constexpr int kLaunchRegisters = 168;
constexpr int kTaskRegisters = 232;
constexpr int kServiceRegisters = 40;

// A task's record is rows of kLanes words, so that a warp has a row in one register. It fetches them a task
// ahead. Tensors are given as offsets into the plan's memory, in units of kOffsetUnit.
enum RecordWord : int {  // NOLINT(performance-enum-size): these index registers
  kBodyWord,
  kTaskWord,
  kBeginWord,
  kEndWord,
  kLinksWord,  // where its links start: first the counted events that it waits for, then those it signals
  kWaitsWord,
  kSignalsWord,
  kOutputWord,
  kCacheWord,
  kNextCacheWord,  // that of the next stage with the same body, or its own
  kMemberWord,
  kExchangeWord,  // memory that is marked as not yet written, between steps
  // In the batch kernel: the counter of a matmul whose tasks stage its input together, or the link that
  // attention waits for by itself, or -1.
  kMeetingWord,
  kOperandWords,
};
constexpr int kOffsetUnit = kTileAlignment;

struct Link {
  unsigned counter;
  unsigned producers;
};

// What a load says of its tiles, in one word. In a kernel of plain matrices, that is just their bytes.
template <bool kHasFormats>
struct TileShape {
  static constexpr int kSizeBits = 21;
  static constexpr long long kMostBytes = ((1LL << kSizeBits) - 1) * kSpanUnit;

  unsigned word;

  ONEKERNEL_SHARED static constexpr TileShape of(unsigned bytes, const Span& span, bool has_feeders) {
    return {bytes / kSpanUnit |
            static_cast<unsigned>(span.bytes() / kSpanUnit << 3 | span.slot_tiles(has_feeders)) << kSizeBits};
  }

  [[nodiscard]] ONEKERNEL_SHARED unsigned bytes() const {
    return kHasFormats ? word % (1U << kSizeBits) * kSpanUnit : word;
  }
  [[nodiscard]] ONEKERNEL_SHARED unsigned pitch() const { return kHasFormats ? tile_pitch(bytes()) : word; }
  [[nodiscard]] ONEKERNEL_SHARED unsigned span_bytes() const {
    return kHasFormats ? (word >> (kSizeBits + 3)) * kSpanUnit : Span().bytes();
  }
  [[nodiscard]] ONEKERNEL_SHARED unsigned slot_tiles() const {
    return kHasFormats ? word >> kSizeBits & 7 : 1;
  }
};

struct alignas(16) LoadRecord {
  unsigned offset;  // in units of kOffsetUnit
  unsigned tiles;
  unsigned shape;  // as TileShape has it
  // Its queue depth in the low half, and its scout's slots in the high one. A kernel with routes has no
  // scout, and has these there.
  unsigned depths;

  static constexpr unsigned kRouted = 1 << 16;
  static constexpr unsigned kOpensRoute = 1 << 17;
};

struct WorkerRecord {
  int first_task;
  int tasks;
  int first_load;
  int loads;
};

// On a line of its own, so that polling it slows nothing else.
struct alignas(128) Counter {
  unsigned value;
};

// Zero at launch.
enum ControlCounter : int {  // NOLINT(performance-enum-size): event counters follow
  kArrivals,                 // of workers at the ends of steps
  kLogitsSummed,             // likewise, in steps that sample
  kRowsSampled,
  kKeepers,  // of workers, after steps whose rows have homes
  kFailed,
  kStepWords,  // lines that hold the next step
  kEventCounters = kStepWords + kBatchWidth / 8,
};

// In place of a task: the worker is waiting for the others to end the step. Larger than any task.
constexpr int kBetweenSteps = 0x7FFFFFFF;

ONEKERNEL_SHARED constexpr int logit_parts(int vocabulary) {
  return (vocabulary + kLogitPart - 1) / kLogitPart;
}

// Rows of logits that the sampler keeps for each of a step's.
ONEKERNEL_SHARED constexpr int logit_kinds(bool is_multi_step) { return is_multi_step ? 3 : 2; }

struct alignas(32) LogitSummary {
  float top;
  float total;  // of exp(logit - top)
  // The part's best draw. Its id is kMaskMissing if the row's mask was not there yet.
  float draw_sum;
  float draw_logit;
  int draw_id;
};

struct TraceRecord {
  long long started;
  long long inputs_ready;
  long long finished;
};

// An output of a model.
struct Rowset {
  const char* data;
  long long twin_distance;  // 0 unless it is polled
  int columns;
};

struct ModelArguments {
  long long twin_distance;
  Rowset logits;
  Rowset features;
  // Of a draft whose columns are not the ids: each one's id, and each id's column or -1.
  const int* token_ids;
  const int* columns;
};

// Of the target. Sizes are in vectors of 16 bytes.
struct alignas(16) CacheRecord {
  unsigned offset;  // in units of kOffsetUnit
  int rows;         // at each place: a key and a value for each KV head
  int row_vectors;
};

struct TreeArguments {
  TreeRules rules;
  Round* round;        // it outlasts a launch
  int* tokens;         // likewise, with a row for each seat
  Branches* branches;  // of the next step
  Offer* offers;       // for each row of a draft's step
  const CacheRecord* caches;
  int cache_count;
  int spare_page;
  char* carried;  // or null
};

// All ranks have the same plan, so a tensor or a counter is as far into each one's allocation.
struct Ranks {
  int own;
  unsigned launch;    // counted alike on all
  unsigned delay_ns;  // for experiments: before each result is sent
  unsigned long long* roll;
  long long distances[kMaxRanks];  // from this rank's allocation to each one's
};

struct Arguments {
  char* memory;
  ModelArguments models[kMaxModels];
  const WorkerRecord* workers;  // for each model in turn
  const unsigned* tasks;
  const LoadRecord* loads;
  const Link* links;
  Counter* counters;
  TraceRecord* trace;  // for each task, or null
  long long wait_limit_ns;

  // The token loop's, which outlast a launch. All but the batch have a row for each seat.
  Batch* batch;
  Sequence* sequences;
  int* pages;
  History* histories;

  // If the plan has logits. The sampler's have a row for each of the step's.
  const int* choices;
  float* sampler_logits;
  LogitSummary* logit_summaries;
  int* samples;

  TreeArguments trees;

  // In mapped host memory.
  Mail mail;
  int* stuck_tasks;  // after a failure, where each worker was

  Ranks ranks;
};

// A block of the plain read has so many threads, each of which reads so many times 16 bytes.
constexpr int kReadThreads = 512;
constexpr int kReadVectors = 4;

}  // namespace onekernel::device
// NOLINTEND(*-avoid-c-arrays)
