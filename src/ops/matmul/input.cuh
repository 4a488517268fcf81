// A matmul's prologue. Warp w multiplies blocks w, w + 8, ... of every tile, so it evaluates just those
// columns of the input, and turns them into mma operands through its own corner of shared memory. No warp
// waits for another, except for a stat that the input itself needs.
#pragma once

#include "ops/matmul/rows.cuh"

namespace onekernel::device {

// A warp's blocks in one slot's worth of columns, which is a chunk.
constexpr int kWarpBlocks = kSlotColumns / kBlockColumns / kWarps;

// A narrow step has room for its sums after its inputs. In a wide one, the sums overwrite them.
union alignas(16) WarpScratch {
  uint4 narrow[kMaxWidth][kWarpBlocks][4];     // for each chunk
  uint2 half[2][kWarpBlocks][kDraftWidth][8];  // likewise
  uint4 wide[8][kWarpBlocks][8];               // for tokens g and g + 8
  float sums[kMatmulWarpBytes / 4];
};

struct MatmulScratch {
  WarpScratch warps[kWarps];
  float stats[kMaxStats][kMaxWidth][kWarps];
};
static_assert(sizeof(MatmulScratch) == kMatmulScratchBytes);

template <class Body, int kWidth, class Taken = StepRows<Body, kWidth>>
class MatmulInput {
  static_assert(kWidth == 1 || kWidth == kDraftWidth || kWidth == kMaxWidth);
  using Input = Site<Body::template Prologue0, 4>;
  using Formula = typename Input::Formula;

 public:
  static constexpr int kDepth = Taken::kDepth;
  static constexpr int kChunks = ceil_div(kDepth, kSlotColumns);
  // A batch is what is fetched at once: one chunk of 16 tokens, two of 8, or up to 16 of one.
  static constexpr int kBatches = ceil_div(kChunks, kMaxWidth / kWidth);
  static constexpr int kBatchChunks = ceil_div(kChunks, kBatches);
  static constexpr int kRows = kBatchChunks * kWidth;
  // Formats of few bits are bound by instructions. So if they fit, the tokens are an mma's 8 columns, and two
  // tiles its rows. That takes half the mmas and no moves, and gives the same bits.
  static constexpr bool kIsInColumns = kWidth <= kDraftWidth && Body::Format::kSpan.slot_tiles(kHasFeeders) > 1;

  // One chunk as mma operands. Lane 4g + q has the eight columns from 8q on of each block, as it has those of
  // the weights: a sum does not care that both are permuted alike. The first four are for one mma, and the
  // others for the next. In columns, `first` has all eight.
  struct Operands {
    uint4 first[kWarpBlocks];
    uint4 second[kWarpBlocks];
  };

  // Whether this warp's block `i` of a chunk is inside the matrix.
  [[nodiscard]] __device__ bool has_block(int chunk, int i) const {
    constexpr int kBlocks = ceil_div(kDepth, kBlockColumns);
    return kDepth % kSlotColumns == 0 || (chunk * kWarpBlocks + i) * kWarps + task_.thread.warp < kBlocks;
  }

  __device__ MatmulInput(const Task<Body>& task, const Taken& rows) : task_(task), rows_(rows) { fetch(0); }

  [[nodiscard]] __device__ const Taken& rows() const { return rows_; }

  // A pass over the input, and a meeting of the warps, for each stat that the input needs.
  __device__ void take_early_stats() {
#pragma unroll
    for (int stat = 0; stat < Formula::kEarlyStats; ++stat) {
#pragma unroll 1
      for (int batch = 0; batch < kBatches; ++batch) {
        settle_batch();
        accumulate(stat, batch);
        fetch_after(batch);
      }
      share(stat);
      sync_task_threads();
    }
  }

  // Puts a batch where operands() finds it. `again` says that another pass over the input follows.
  __device__ __forceinline__ void stage(int batch, bool again) {
    settle_batch();
    __syncwarp();
    const int lane = task_.thread.lane;
    if constexpr (kWidth == 1) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const uint2 words = rounded(batch, row);
        unsigned* to = &own().narrow[row][lane / 8][lane / 2 % 4].x + lane % 2 * (kIsInColumns ? 2 : 1);
        to[0] = words.x;
        to[kIsInColumns ? 1 : 2] = words.y;
      }
    } else if constexpr (kWidth == kDraftWidth) {
      // In odd blocks, tokens swap with their neighbours, so that writing meets no bank conflict.
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        own().half[row / kWidth][lane / 8][row % kWidth ^ lane / 8 % 2][lane % 8] = rounded(batch, row);
    } else {
#pragma unroll
      for (int token = 0; token < 8; ++token) {
        const uint2 upper = rounded(batch, token);
        const uint2 lower = rounded(batch, token + 8);
        // Odd tokens swap neighbours, so that reading operands meets no bank conflict.
        own().wide[token][lane / 8][lane % 8 ^ token % 2] = {upper.x, lower.x, upper.y, lower.y};
      }
    }
    leave(batch, again);
    __syncwarp();
  }

  // In place of stage(), for all batches of one token: calls put(column, words) for each four columns.
  template <class Put>
  __device__ __forceinline__ void hand_over(Put put) {
#pragma unroll 1
    for (int batch = 0; batch < kBatches; ++batch) {
      settle_batch();
#pragma unroll
      for (int row = 0; row < kRows; ++row) put(column(batch, row), rounded(batch, row));
      leave(batch, false);
    }
  }

  // Of the staged batch.
  [[nodiscard]] __device__ Operands operands(int chunk_in_batch) const {
    const int token = task_.thread.lane / 4;
    const int quad = task_.thread.lane % 4;
    Operands operands;
#pragma unroll
    for (int i = 0; i < kWarpBlocks; ++i) {
      if constexpr (kWidth == 1) {
        // Rows 8 to 15 may hold anything.
        const uint4 words = operands.first[i] = own().narrow[chunk_in_batch][i][quad];
        operands.second[i] = {words.y, words.x, words.w, words.z};
      } else if constexpr (kWidth == kDraftWidth) {
        const uint4 words =
            *reinterpret_cast<const uint4*>(&own().half[chunk_in_batch][i][token ^ i % 2][2 * quad]);
        operands.first[i] = kIsInColumns ? words : uint4{words.x, words.z, words.y, words.w};
        operands.second[i] = {words.z, words.x, words.w, words.y};
      } else {
        operands.first[i] = own().wide[token][i][2 * quad + token % 2];
        operands.second[i] = own().wide[token][i][2 * quad + 1 - token % 2];
      }
    }
    return operands;
  }

  // After a pass. The epilogue may read them once the warps have met.
  __device__ void share_late_stats() {
#pragma unroll
    for (int stat = Formula::kEarlyStats; stat < Formula::kStats; ++stat) share(stat);
  }

  __device__ static void read_stats(int token, int count, float (&stats)[kMaxStats]) {
#pragma unroll
    for (int stat = 0; stat < lesser(count, Formula::kStats); ++stat) {
      const auto* parts = reinterpret_cast<const float4*>(scratch<MatmulScratch>().stats[stat][token]);
      const auto join = [&](float a, float b) { return combine(Formula::reduction(stat), a, b); };
      const auto join_four = [&](float4 v) { return join(join(v.x, v.y), join(v.z, v.w)); };
      static_assert(kWarps == 8);
      stats[stat] = join(join_four(parts[0]), join_four(parts[1]));
    }
  }

 private:
  [[nodiscard]] __device__ WarpScratch& own() const {
    return scratch<MatmulScratch>().warps[task_.thread.warp];
  }

  __device__ __forceinline__ void leave(int batch, bool again) {
#pragma unroll
    for (int stat = Formula::kEarlyStats; stat < Formula::kStats; ++stat) accumulate(stat, batch);
    if (again || batch + 1 < kBatches) fetch_after(batch);
  }

  // This lane's four columns of a row, which is one chunk of one token.
  [[nodiscard]] __device__ uint2 rounded(int batch, int row) const {
    using T = typename Body::AnchorType;
    float stats[kMaxStats];
    read_stats(row % kWidth, Formula::kEarlyStats, stats);
    const auto value = [&](int lane) {
      return inside(batch, row, lane) ? sites_[row].evaluate(kValue, lane, stats) : 0;
    };
    return {T::word(value(0), value(1)), T::word(value(2), value(3))};
  }

  [[nodiscard]] __device__ int column(int batch, int row) const {
    const int block = ((batch * kBatchChunks + row / kWidth) * kWarpBlocks + task_.thread.lane / 8) * kWarps +
                      task_.thread.warp;
    return block * kBlockColumns + task_.thread.lane % 8 * 4;
  }

  [[nodiscard]] __device__ bool inside(int batch, int row, int lane) const {
    const bool can_overrun = (kBatches - 1) * kBatchChunks + row / kWidth >= kDepth / kSlotColumns;
    return !can_overrun || column(batch, row) + (kDepth % 4 == 0 ? 0 : lane) < kDepth;
  }

  // Rows that are not present hold anything. They only reach their own rows of the result.
  __device__ void settle_batch() {
    const auto present = rows_.present();
    settle(task_.operands, sites_, [&](int row) { return present.has(row % kWidth); });
  }

  __device__ void fetch(int batch) {
    const auto present = rows_.present();
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      sites_[row].fetch(task_.operands, rows_.token(row % kWidth),
                        rows_.input_column(row % kWidth, column(batch, row)), present.fetches(row % kWidth));
  }

  __device__ void fetch_after(int batch) {
    if constexpr (kBatches > 1) fetch(batch + 1 == kBatches ? 0 : batch + 1);
  }

  // A lane adds its columns in their order at any width, so a stat's bits do not depend on the width.
  __device__ void accumulate(int stat, int batch) {
    const Reduction reduction = Formula::reduction(stat);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float& total = totals_[stat][row % kWidth];
      if (batch == 0 && row < kWidth) total = identity(reduction);
      float stats[kMaxStats];
      read_stats(row % kWidth, lesser(stat, Formula::kEarlyStats), stats);
#pragma unroll
      for (int lane = 0; lane < 4; ++lane)
        if (inside(batch, row, lane))
          total = combine(reduction, total, sites_[row].evaluate(stat, lane, stats));
    }
  }

  // Reduces each token's totals across the lanes, pairing them as across_lanes() does. While a lane has
  // several tokens, it gives half of them to its partner in each round, which saves most of the shuffles.
  __device__ void share(int stat) {
    const int lane = task_.thread.lane;
    float (&totals)[kWidth] = totals_[stat];
#pragma unroll
    for (int round = 0; round < 5; ++round) {
      const int distance = kLanes / 2 >> round;
      const int kept = kWidth / 2 >> round;
      const auto join = [&](float own, float given) {
        return combine(Formula::reduction(stat), own, __shfl_xor_sync(kAllLanes, given, distance));
      };
      if (kept == 0) totals[0] = join(totals[0], totals[0]);
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) {
        if (i >= kept) break;
        const bool upper = (lane & distance) != 0;
        const float low = totals[i];
        const float high = totals[kept + i];
        totals[i] = join(upper ? high : low, upper ? low : high);
      }
    }
    constexpr int kSharing = kLanes / kWidth;
    if (lane % kSharing == 0)
      scratch<MatmulScratch>().stats[stat][lane / kSharing][task_.thread.warp] = totals[0];
  }

  const Task<Body>& task_;
  const Taken rows_;
  Input sites_[kRows];
  float totals_[kMaxStats][kWidth] = {};
};

}  // namespace onekernel::device
