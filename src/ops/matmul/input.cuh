// A matmul's prologue. Warp w multiplies blocks w, w + 8, ... of every tile, so it evaluates just those
// columns of the input. With several tokens, a lane evaluates its own mma operands. One token is spread over
// all lanes, and goes through the warp's corner of shared memory. No warp waits for another, except for a
// stat that the input itself needs.
#pragma once

#include "ops/matmul/rows.cuh"

namespace onekernel::device {

// A warp's blocks in one slot's worth of columns, which is a chunk.
constexpr int kWarpBlocks = kSlotColumns / kBlockColumns / kWarps;

// A narrow step has room for its sums after its inputs. In a wide one, the sums overwrite them.
union alignas(16) WarpScratch {
  uint4 narrow[kMaxWidth][kWarpBlocks][4];  // for each chunk
  uint4 half[2 * kWarpBlocks][kLanes];      // each lane's own, so that a loop can go over the chunks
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
  // A site is so many neighbouring columns of a token. A lane has one in each chunk, or with several tokens
  // one in each block of tokens g and g + 8.
  static constexpr int kSiteColumns = kWidth == 1 ? 4 : 8;
  static constexpr int kChunkSites = kWidth == 1 ? 1 : kWidth / 8 * kWarpBlocks;
  using Input = Site<Body::template Prologue0, kSiteColumns>;
  using Formula = typename Input::Formula;

  struct Words {
    unsigned of[kSiteColumns / 2];
  };

 public:
  static constexpr int kDepth = Taken::kDepth;
  static constexpr int kChunks = ceil_div(kDepth, kSlotColumns);
  // A batch is what is fetched at once: one chunk of 16 tokens, two of 8, or up to 16 of one.
  static constexpr int kBatches = ceil_div(kChunks, kMaxWidth / kWidth);
  static constexpr int kBatchChunks = ceil_div(kChunks, kBatches);
  static constexpr int kSites = kBatchChunks * kChunkSites;
  static constexpr int kStagedBytes = kBatchChunks * kWidth * sizeof(WarpScratch::narrow[0]);
  // Formats of few bits are bound by instructions. So if they fit, the tokens are an mma's 8 columns, and two
  // tiles its rows. That takes half the mmas and no moves, and gives the same bits.
  static constexpr bool kIsInColumns =
      kWidth <= kDraftWidth && Body::Format::kSpan.slot_tiles(kHasFeeders) > 1;
  // For the same reason, a task of several groups evaluates its input only once if registers can keep it.
  // Patches, or a ring without feeders, leave too few.
  static constexpr bool kCanRecall =
      kHasFeeders && kIsInColumns && kWidth == kDraftWidth && kBatches <= 2 && !Body::Format::kHasPatches;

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

  __device__ MatmulInput(const Task<Body>& task, const Taken& rows) : task_(task), rows_(rows) {
    fetch(0);
#pragma unroll
    for (int stat = 0; stat < Formula::kStats; ++stat) clear_totals(stat);
  }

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
#pragma unroll
    for (int site = 0; site < kSites; ++site) {
      const Words words = rounded(batch, site);
      if constexpr (kWidth == 1) {
        unsigned* to = &own().narrow[site][lane / 8][lane / 2 % 4].x + lane % 2 * (kIsInColumns ? 2 : 1);
        to[0] = words.of[0];
        to[kIsInColumns ? 1 : 2] = words.of[1];
      } else {
        if constexpr (kCanRecall) earlier_[site] = latest_[site];
        latest_[site] = {words.of[0], words.of[1], words.of[2], words.of[3]};
        if constexpr (kWidth == kDraftWidth) own().half[site][lane] = latest_[site];
      }
    }
    leave(batch, again);
    __syncwarp();
  }

  // The same from registers, after a whole pass.
  __device__ __forceinline__ void recall(int batch) {
    __syncwarp();
#pragma unroll
    for (int site = 0; site < kSites; ++site)
      own().half[site][task_.thread.lane] =
          batch + 1 < kBatches ? uint4(earlier_[site]) : uint4(latest_[site]);
  }

  // In place of stage(), for all batches of one token: calls put(column, words) for each four columns.
  template <class Put>
  __device__ __forceinline__ void hand_over(Put put) {
#pragma unroll 1
    for (int batch = 0; batch < kBatches; ++batch) {
      settle_batch();
#pragma unroll
      for (int site = 0; site < kSites; ++site) {
        const Words words = rounded(batch, site);
        put(column(batch, site), uint2{words.of[0], words.of[1]});
      }
      leave(batch, false);
    }
  }

  // Of the staged batch.
  [[nodiscard]] __device__ Operands operands(int chunk_in_batch) const {
    Operands operands;
#pragma unroll
    for (int i = 0; i < kWarpBlocks; ++i) {
      // With fewer than 16 tokens, rows 8 to 15 may hold anything.
      if constexpr (kWidth == 1) {
        const uint4 words = operands.first[i] = own().narrow[chunk_in_batch][i][task_.thread.lane % 4];
        operands.second[i] = {words.y, words.x, words.w, words.z};
      } else if constexpr (kWidth == kDraftWidth) {
        const uint4 words = own().half[chunk_in_batch * kWarpBlocks + i][task_.thread.lane];
        operands.first[i] = kIsInColumns ? words : uint4{words.x, words.z, words.y, words.w};
        operands.second[i] = {words.z, words.x, words.w, words.y};
      } else {
        const uint4 upper = latest_[i];
        const uint4 lower = latest_[kWarpBlocks + i];
        operands.first[i] = {upper.x, lower.x, upper.y, lower.y};
        operands.second[i] = {upper.z, lower.z, upper.w, lower.w};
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

  // Of the step's rows that the task takes.
  [[nodiscard]] __device__ int row(int site) const {
    return kWidth == 1 ? 0 : site % kChunkSites / kWarpBlocks * 8 + task_.thread.lane / 4;
  }

  [[nodiscard]] __device__ int column(int batch, int site) const {
    const int lane = task_.thread.lane;
    // With these bounds, the compiler can tell that most sites are inside the row.
    const int chunk = min(static_cast<unsigned>(batch), kBatches - 1U) * kBatchChunks + site / kChunkSites;
    const int block = (chunk * kWarpBlocks + (kWidth == 1 ? lane / 8 : site % kWarpBlocks)) * kWarps +
                      task_.thread.warp % kWarps;
    return block * kBlockColumns + lane % (kBlockColumns / kSiteColumns) * kSiteColumns;
  }

  [[nodiscard]] __device__ bool inside(int batch, int site, int i) const {
    const bool can_overrun = (kBatches - 1) * kBatchChunks + site / kChunkSites >= kDepth / kSlotColumns;
    return !can_overrun || column(batch, site) + (kDepth % kSiteColumns == 0 ? 0 : i) < kDepth;
  }

  [[nodiscard]] __device__ Words rounded(int batch, int site) {
    using T = typename Body::AnchorType;
    float stats[kMaxStats];
    read_stats(row(site), Formula::kEarlyStats, stats);
    const auto value = [&](int i) {
      return inside(batch, site, i) ? sites_[site].evaluate(kValue, i, stats) : 0;
    };
    Words words;
#pragma unroll
    for (int i = 0; i < kSiteColumns; i += 2) {
      if constexpr (Body::kHasPlainInput) {
        // Without the sum, 16 tokens' words would be moved to an mma's registers again for each tile.
        const unsigned word = sites_[site].only_read_word(task_.operands, i / 2);
        words.of[i / 2] = inside(batch, site, i) ? word + zero_after(kWidth == kMaxWidth ? ~0U : 0) : 0;
      } else {
        words.of[i / 2] = T::word(value(i), value(i + 1));
      }
    }
    return words;
  }

  // As a rule only the first batch has to wait, so several tokens begin with a quicker look.
  __device__ void settle_batch() {
    if constexpr (kWidth > 1 && Formula::kPolls) {
      bool missing = false;
#pragma unroll
      for (const Input& site : sites_) missing |= site.missing();
      if (!__any_sync(kAllLanes, missing)) return;
    }
    settle(task_.operands, sites_);
  }

  // A row that is not present repeats another, which adds little to what L2 must deliver. It only reaches its
  // own row of the result.
  __device__ void fetch(int batch) {
    const auto present = rows_.present();
#pragma unroll
    for (int site = 0; site < kSites; ++site) {
      const int own = present.stand_in(row(site));
      sites_[site].fetch(task_.operands, rows_.token(own), rows_.input_column(own, column(batch, site)));
    }
  }

  __device__ void fetch_after(int batch) {
    if constexpr (kBatches > 1) fetch(batch + 1 == kBatches ? 0 : batch + 1);
  }

  // At any width, the same four columns of each chunk are added in their order, and share() joins those
  // totals in the same order. So a stat's bits do not depend on the width.
  __device__ void accumulate(int stat, int batch) {
    const Reduction reduction = Formula::reduction(stat);
#pragma unroll
    for (int site = 0; site < kSites; ++site) {
      float stats[kMaxStats];
      read_stats(row(site), lesser(stat, Formula::kEarlyStats), stats);
#pragma unroll
      for (int i = 0; i < kSiteColumns; ++i) {
        float& total = totals_[stat][site % kChunkSites][i / 4];
        if (inside(batch, site, i)) total = combine(reduction, total, sites_[site].evaluate(stat, i, stats));
      }
    }
  }

  __device__ void clear_totals(int stat) {
#pragma unroll
    for (auto& totals : totals_[stat])
#pragma unroll
      for (float& total : totals) total = identity(Formula::reduction(stat));
  }

  // It also clears the totals for the next pass.
  __device__ void share(int stat) {
    const Reduction reduction = Formula::reduction(stat);
    const auto join = [&](float a, float b) { return combine(reduction, a, b); };
#pragma unroll
    for (int site = 0; site < kChunkSites; site += kWarpBlocks) {
      const auto* totals = &totals_[stat][site];
      float total = 0;
      if constexpr (kWidth == 1) {
        total = across_lanes(reduction, totals[0][0]);
      } else {
        const auto of_half = [&](int i) {
          float sum = join(join(totals[0][i], totals[2][i]), join(totals[1][i], totals[3][i]));
          sum = join(sum, __shfl_xor_sync(kAllLanes, sum, 2));
          return join(sum, __shfl_xor_sync(kAllLanes, sum, 1));
        };
        total = join(of_half(0), of_half(1));
      }
      if (task_.thread.lane % (kWidth == 1 ? kLanes : 4) == 0)
        scratch<MatmulScratch>().stats[stat][row(site)][task_.thread.warp] = total;
    }
    clear_totals(stat);
  }

  const Task<Body>& task_;
  const Taken rows_;
  Input sites_[kSites];
  float totals_[kMaxStats][kChunkSites][kSiteColumns / 4];
  // The operands of the last batch that was staged, and of the one before.
  uint4 latest_[kSites] = {};
  uint4 earlier_[kSites] = {};
};

}  // namespace onekernel::device
