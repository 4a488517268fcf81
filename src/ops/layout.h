// How tensors lie in memory. The host and the device both compile this file, so it includes nothing.
#pragma once

#ifdef __CUDACC__
#define ONEKERNEL_SHARED __device__
#else
#define ONEKERNEL_SHARED
#endif

namespace onekernel {

// The most tokens in a step: the rows of an mma. Every activation has this many rows.
constexpr int kMaxWidth = 16;
// A draft's steps are quicker up to here.
constexpr int kDraftWidth = 8;
// The most in the batch kernel.
constexpr int kBatchWidth = 64;

// A packed matrix is tiles of 8 rows, one after another. A tile is blocks of 32 columns, and a block is
// row-major, which is the order in which a warp's lanes hold it for an mma. Padding is zero. formats/span.h
// has the matrices that are not plain.
constexpr int kTileRows = 8;
constexpr int kBlockColumns = 32;

ONEKERNEL_SHARED constexpr long long padded_depth(long long columns) {
  return (columns + kBlockColumns - 1) / kBlockColumns * kBlockColumns;
}

// The element that holds (row, column) in a packed matrix of `columns` columns.
ONEKERNEL_SHARED constexpr long long packed_index(long long row, long long column, long long columns) {
  return row / kTileRows * kTileRows * padded_depth(columns) +
         (column / kBlockColumns * kTileRows + row % kTileRows) * kBlockColumns + column % kBlockColumns;
}

// Elements from one row of an activation to the next: rows start on a line of 128 bytes or more.
ONEKERNEL_SHARED constexpr long long row_pitch(long long columns) { return (columns + 63) / 64 * 64; }

// In blocks of `rows` rows and 32 columns, which can be copied whole.
ONEKERNEL_SHARED constexpr long long blocked_index(int rows, int row, unsigned column) {
  return (column / kBlockColumns * rows + row) * kBlockColumns + column % kBlockColumns;
}

// In an activation of `rows` rows. The batch kernel's are blocks.
ONEKERNEL_SHARED constexpr long long activation_index(int rows, int token, unsigned column,
                                                      long long columns) {
  if (rows == kMaxWidth) return token * row_pitch(columns) + column;
  return blocked_index(rows, token, column);
}

// A cache is [page][KV head][key, value][position in the page][padded head size].
constexpr int kPagePositions = 16;

// With trees, so many more follow those that sequences get: a place for each row of a step.
constexpr int kSparePages = kBatchWidth / kPagePositions;

// The element where a key (part 0) or a value (part 1) starts.
ONEKERNEL_SHARED constexpr long long cache_index(long long page, int slot, int kv_head, int part,
                                                 int kv_heads, int head_size) {
  return (((page * kv_heads + kv_head) * 2 + part) * kPagePositions + slot) * padded_depth(head_size);
}

constexpr int kArgmaxPart = 512;

// The most GPUs that one model spans.
constexpr int kMaxRanks = 8;

// Where a member's share of so many units begins. It ends where the next member's begins.
template <class Count>
ONEKERNEL_SHARED constexpr Count share_begin(Count units, Count member, Count members) {
  return member * (units / members) + (member < units % members ? member : units % members);
}

// On a GPU: the most experts, and the most that a token chooses.
constexpr int kMaxExperts = 256;
constexpr int kMaxChosen = 16;

// ---- A GPU worker's shared memory ----

constexpr int kWarps = 8;  // that run tasks

// A slot of the ring holds this many columns of one plain tile, or of several in a smaller format.
constexpr int kSlotColumns = 1024;
constexpr int kSlotBytes = kTileRows * kSlotColumns * 2;
constexpr int kMaxSlots = 16;

ONEKERNEL_SHARED constexpr bool is_short_copy(long long bytes) { return bytes > 0 && bytes < kSlotBytes / 2; }

// A matmul task keeps the sums of this many tiles at once. More would reread the input less often, but
// take registers.
constexpr int kGroupTiles = 8;

constexpr int kMaxStats = 4;  // in one formula

// Each warp's input and partial sums, then its part of each stat.
constexpr int kMatmulWarpBytes = 4096;
constexpr int kMatmulScratchBytes = kWarps * (kMatmulWarpBytes + kMaxStats * kMaxWidth * 4);

// After that, in a task of experts: the step's choices.
constexpr int kChoicesBytes = 2176;

// Queries that attention takes at once: the columns of an mma.
constexpr int kAttentionQueries = 8;

// A sequence's keys and values in the step, and those queries; then each warp's output, largest score and
// total for half of them; then the same of the strands so far.
ONEKERNEL_SHARED constexpr int attention_scratch_bytes(int head_size) {
  const int padded = static_cast<int>(padded_depth(head_size));
  return (2 * kMaxWidth + kAttentionQueries) * padded * 2 +
         kWarps * kAttentionQueries / 2 * (padded + 2) * 4 + kAttentionQueries * (padded + 2 * kWarps) * 4;
}

// A long sequence is split into this many strands, whose results are merged in order. With more, a GPU of
// over 128 SMs could use them all, but their partial results take memory and time.
ONEKERNEL_SHARED constexpr int attention_strands(int heads, int kv_heads) {
  const int strands = 128 / kv_heads < 1024 / heads ? 128 / kv_heads : 1024 / heads;
  return strands < 1 ? 1 : strands > 32 ? 32 : strands;
}

// One strand's output for one query, then its largest score and its total.
ONEKERNEL_SHARED constexpr int partial_floats(int head_size) { return head_size + 2; }

// What the end of a step needs, to sample and to make the next.
constexpr int kStepEndScratchBytes = 10240;
constexpr int kTreeScratchBytes = 20480;  // with trees

// Stands for the window of an attention body that serves layers with different ones.
constexpr int kWindowOfTask = -1;

// The ring's barriers, the step and each warp's next task.
constexpr int kControlBytes = 3072;

// ---- The same in the batch kernel ----

// A slot has a block for each warp, of two tiles.
constexpr int kBatchSlotTiles = 2;
constexpr int kBatchSlotBytes = kBatchSlotTiles * kTileRows * kWarps * kBlockColumns * 2;

// One thread fills only about two such slots in a microsecond, and memory delivers three.
constexpr int kBatchFeeders = 3;

// Each warp has a queue of its own for a matmul's input, whose barriers follow the ring.
constexpr int kInputPlaces = 3;
constexpr int kInputBlockBytes = kBatchWidth * kBlockColumns * 2;
constexpr int kBatchScratchBytes = kWarps * kInputPlaces * kInputBlockBytes;
constexpr int kInputBarrierBytes = kWarps * kInputPlaces * 8;

// ---- The same in the wide kernel ----

// A worker multiplies a plot at once: so many of a matrix's rows by so many tokens. A slot has 64 columns of
// both.
constexpr int kWidePlotRows = 128;
constexpr int kWidePlotTokens = 256;
constexpr int kWideSlotBytes = (kWidePlotRows + kWidePlotTokens) * 128;
constexpr int kWideSlots = 4;
constexpr int kWideScratchBytes = 2 * 64 * (kWidePlotRows / 2 + 4) * 4;
constexpr int kWideControlBytes = 1024;
constexpr int kWideSharedBytes = kWideControlBytes + kWideSlots * kWideSlotBytes + kWideScratchBytes;

// The staged input of experts has a row for each choice. An expert's rows start at a multiple of this.
constexpr int kWideRowGroup = 8;
ONEKERNEL_SHARED constexpr int wide_expert_rows(int tokens, int experts, int chosen) {
  return tokens * chosen + experts * kWideRowGroup;
}

}  // namespace onekernel
