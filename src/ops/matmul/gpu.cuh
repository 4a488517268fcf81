// A matmul task, on tensor cores at every width. As a rule, the tokens are an mma's 16 rows and a tile's rows
// are its 8 columns. The warps split the depth, so their sums meet in shared memory once for each group of
// tiles.
#pragma once

#include "formats/blocks.cuh"
#include "ops/matmul/batch.cuh"
#include "ops/matmul/input.cuh"

namespace onekernel::device {

template <class Body, int kArms, int kWidth, class Ring, class Taken = StepRows<Body, kWidth>>
class MatmulTask {
  using Input = MatmulInput<Body, kWidth, Taken>;
  using Epilogue = Site<Body::template Epilogue, 2>;
  using Format = typename Body::Format;

  static constexpr int kTileColumns = kTileRows / kArms;
  static constexpr int kMostTiles = ceil_div(Body::kMostColumns, kTileColumns);
  static constexpr int kSlotTiles = Format::kSpan.slot_tiles(kHasFeeders);
  // Code with patches is long, and a layer's would not fit in the instruction cache if each of a group's
  // slots had its own. So they are a loop, in which the sums take turns in the same registers.
  static constexpr bool kTurnsSums = Format::kHasPatches && kMostTiles > kSlotTiles;
  static constexpr int kTiles =  // in a group
      lesser(kTurnsSums ? ceil_div(kMostTiles, kSlotTiles) * kSlotTiles : kMostTiles, kGroupTiles);
  static constexpr int kMmaTiles = Input::kIsInColumns ? 2 : 1;
  static constexpr int kMmaSets = ceil_div(kTiles, kMmaTiles);  // in a group
  static constexpr int kSlotSets = kSlotTiles / kMmaTiles;

  // If the sums need not overwrite the input, it is staged once for all groups.
  static constexpr int kInputFloats = Input::kStagedBytes / 4;
  static constexpr bool kKeepsInput =
      Input::kBatches == 1 && (kInputFloats + kTiles * kWidth * kTileRows) * 4 <= kMatmulWarpBytes;
  static constexpr int kSumsAt = kKeepsInput ? kInputFloats : 0;
  static constexpr bool kRecallsInput = Input::kCanRecall && !kKeepsInput && kMostTiles > kGroupTiles;

  // A task this small takes all its weights into registers while it waits for its input. That frees their
  // slots early, and leaves only the mmas to do once the input is there.
  static constexpr bool kHoldsWeights = kWidth < kMaxWidth && Input::kBatches == 1 &&
                                        kMostTiles * Input::kChunks <= (kWidth == 1 ? kGroupTiles : 6);

  // In the epilogue a thread takes two columns of one token, in each of so many rounds.
  static constexpr int kTilePairs = kTileColumns / 2;
  static constexpr int kRounds = ceil_div(kTiles * kWidth * kTilePairs, kTaskThreads);

  // Of the tiles that an mma takes together, which are a set.
  struct Weights {
    uint4 blocks[kMmaTiles * kWarpBlocks];
  };

  struct Sums {
    float of[kMmaSets][4] = {};
  };

 public:
  __device__ MatmulTask(const Task<Body>& task, Ring& ring, const Taken& rows = {})
      : task_(task), ring_(ring), input_(task, rows) {}

  __device__ __forceinline__ void run() {
    fetch_epilogue(task_.begin);
    if constexpr (kHoldsWeights) {
      run_held();
    } else {
      run_streamed();
    }
  }

 private:
  __device__ __forceinline__ void run_held() {
    const int tiles = tiles_from(task_.begin);
    Weights weights[Input::kChunks][kMmaSets] = {};
#pragma unroll
    for (int chunk = 0; chunk < Input::kChunks; ++chunk)
#pragma unroll
      for (int first = 0; first < kTiles; first += kSlotTiles)
        if (first == 0 || first < tiles)
          take_slot(chunk, first, [&](int set, const Weights& own) { weights[chunk][set] = own; });
    input_.take_early_stats();
    input_.stage(0, false);
    task_.note_inputs_ready();
    Sums sums;
#pragma unroll
    for (int chunk = 0; chunk < Input::kChunks; ++chunk) {
      const typename Input::Operands operands = input_.operands(chunk);
#pragma unroll
      for (int set = 0; set < kMmaSets; ++set) multiply(sums.of[set], operands, weights[chunk][set]);
    }
    input_.share_late_stats();
    finish(task_.begin, sums);
  }

  __device__ __forceinline__ void run_streamed() {
    input_.take_early_stats();
    if constexpr (kKeepsInput) {
      input_.stage(0, false);
      task_.note_inputs_ready();
      input_.share_late_stats();
    }
#pragma unroll 1
    for (int first = task_.begin;; first += kGroupTiles * kTileColumns) {
      const bool again = kMostTiles > kGroupTiles && first + kGroupTiles * kTileColumns < task_.end;
      const bool evaluates = !kKeepsInput && (!kRecallsInput || first == task_.begin);
      Sums sums;
#pragma unroll 1
      for (int batch = 0; batch < Input::kBatches; ++batch) {
        if (evaluates) {
          input_.stage(batch, again && !kRecallsInput);
          if (first == task_.begin && batch == 0) task_.note_inputs_ready();
        } else if constexpr (kRecallsInput) {
          input_.recall(batch);
        }
        multiply_batch(sums, batch, tiles_from(first));
      }
      if (evaluates) input_.share_late_stats();
      finish(first, sums);
      if (!again) break;
      fetch_epilogue(first + kGroupTiles * kTileColumns);
    }
  }

  [[nodiscard]] __device__ int tiles_from(int first) const {
    return min(kTiles, ceil_div(task_.end - first, kTileColumns));
  }

  // Calls use(set, weights) with this warp's blocks of the next slot, whose tiles begin at `first`. What a
  // short chunk lacks is zero, as it is in the input. Tiles past the task's last hold anything.
  template <class Use>
  __device__ __forceinline__ void take_slot(int chunk, int first, Use use) {
    constexpr bool kMeets = !kHasFeeders && Format::kSpan.side_bytes > 0;
    constexpr int kSpanBytes = Format::kSpan.bytes();
    const char* slot = reinterpret_cast<const char*>(ring_.acquire());
    if constexpr (kMeets) sync_task_threads();
    typename Format::Block blocks[kSlotTiles * kWarpBlocks];
    const unsigned words_read = read_blocks<Format>(blocks, [&](int i) {
      return place_in<Format>(slot + i * kSpanBytes, task_.thread,
                              first + i / kWarpBlocks < kTiles && input_.has_block(chunk, i % kWarpBlocks));
    });
    if constexpr (kMeets) sync_task_threads();
    ring_.release(words_read);
#pragma unroll
    for (int tile = 0; tile < kSlotTiles; tile += kMmaTiles) {
      Weights weights;
#pragma unroll
      for (int i = 0; i < kMmaTiles * kWarpBlocks; ++i)
        weights.blocks[i] = Format::widen(blocks[tile * kWarpBlocks + i]);
      if (first + tile < kTiles) use((first + tile) / kMmaTiles, weights);
    }
  }

  __device__ static void multiply(float (&sums)[4], const typename Input::Operands& operands,
                                  const Weights& weights) {
    using T = typename Body::AnchorType;
#pragma unroll
    for (int i = 0; i < kWarpBlocks; ++i) {
      const uint4 block = weights.blocks[i];
      if constexpr (Input::kIsInColumns) {
        const uint4 lower = weights.blocks[kWarpBlocks + i];
        const uint4 tokens = operands.first[i];
        mma(T{}, sums, {block.x, lower.x, block.y, lower.y}, {tokens.x, tokens.y});
        mma(T{}, sums, {block.z, lower.z, block.w, lower.w}, {tokens.z, tokens.w});
      } else {
        mma(T{}, sums, operands.first[i], {block.x, block.y});
        mma(T{}, sums, operands.second[i], {block.z, block.w});
      }
    }
  }

  __device__ void multiply_batch(Sums& sums, int batch, int tiles) {
    const int first = batch * Input::kBatchChunks;
#pragma unroll 1
    for (int chunk = first; chunk < min(first + Input::kBatchChunks, Input::kChunks); ++chunk) {
      const typename Input::Operands operands = input_.operands(chunk - first);
      if constexpr (kTurnsSums) {
#pragma unroll 1
        for (int from = 0; from < kTiles; from += kSlotTiles) {
          sums = turned(sums);
          if (from >= tiles) continue;
          take_slot(chunk, 0, [&](int set, const Weights& weights) {
            multiply(sums.of[kMmaSets - kSlotSets + set], operands, weights);
          });
        }
      } else {
#pragma unroll
        for (int from = 0; from < kTiles; from += kSlotTiles) {
          if (from > 0 && from >= tiles) break;
          take_slot(chunk, from,
                    [&](int set, const Weights& weights) { multiply(sums.of[set], operands, weights); });
        }
      }
    }
  }

  // The first slot's sums become the last.
  __device__ static Sums turned(const Sums& sums) {
    Sums after;
#pragma unroll
    for (int i = 0; i < 4 * kMmaSets; ++i)
      after.of[i / 4][i % 4] = sums.of[(i / 4 + kSlotSets) % kMmaSets][i % 4];
    return after;
  }

  // This thread's share of a round of the epilogue. Items are in the order in which the sums lie.
  struct Item {
    int index;
    int row;
    int column;
    bool exists;
  };

  [[nodiscard]] __device__ Item item_of(int first, int round) const {
    const int index = round * kTaskThreads + task_.thread.index;
    const int tile = index / (kWidth * kTilePairs);
    const int row = index / kTilePairs % kWidth;
    const int column = first + tile * kTileColumns + index % kTilePairs * 2;
    return {index, row, column,
            tile < kTiles && column < task_.end && (kWidth == 1 || input_.rows().present().has(row))};
  }

  __device__ void fetch_epilogue(int first) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const Item item = item_of(first, round);
      epilogue_[round].fetch(task_.operands, input_.rows().token(item.row),
                             input_.rows().output_column(item.row, min(item.column, task_.end - 1) / 2 * 2));
    }
  }

  __device__ static float* sums_of(int warp) { return scratch<MatmulScratch>().warps[warp].sums + kSumsAt; }

  // Adds up the warps' sums, in a fixed order, and runs the epilogue on them.
  __device__ __forceinline__ void finish(int first, const Sums& sums) {
    __syncwarp();
    // As [tile][token][pair of rows].
    float2* pairs = reinterpret_cast<float2*>(sums_of(task_.thread.warp)) + task_.thread.lane;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto sum = [&](int from) {
        return float2{sums.of[tile / kMmaTiles][from], sums.of[tile / kMmaTiles][from + 1]};
      };
      if constexpr (Input::kIsInColumns) {
        const int token = task_.thread.lane % 4 * 2;
        float* row = sums_of(task_.thread.warp) + (tile * kWidth + token) * kTileRows + task_.thread.lane / 4;
        if (token < kWidth) row[0] = sum(tile % 2 * 2).x;
        if (kWidth > 1) row[kTileRows] = sum(tile % 2 * 2).y;
      } else if constexpr (kWidth == 1) {
        if (task_.thread.lane < 4) pairs[tile * 4] = sum(0);
      } else if constexpr (kWidth == kDraftWidth) {
        pairs[tile * kLanes] = sum(0);
      } else {
        pairs[tile * 2 * kLanes] = sum(0);
        pairs[(tile * 2 + 1) * kLanes] = sum(2);
      }
    }
    settle(task_.operands, epilogue_, [&](int round) { return item_of(first, round).exists; });
    sync_task_threads();
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
      if (const Item item = item_of(first, round); item.exists) finish_item(item, epilogue_[round]);
    sync_task_threads();
  }

  __device__ void finish_item(const Item& item, const Epilogue& site) const {
    struct alignas(8 * kArms) Results {
      float of[2 * kArms];
    };
    Results results = reinterpret_cast<const Results*>(sums_of(0))[item.index];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      const Results part = reinterpret_cast<const Results*>(sums_of(warp))[item.index];
#pragma unroll
      for (int i = 0; i < 2 * kArms; ++i) results.of[i] += part.of[i];
    }
    float stats[kMaxStats];
    Input::read_stats(item.row, kMaxStats, stats);
    task_.store(input_.rows().token(item.row), input_.rows().output_column(item.row, item.column),
                site.evaluate(kValue, 0, stats, results.of),
                site.evaluate(kValue, 1, stats, results.of + kArms));
  }

  const Task<Body>& task_;
  Ring& ring_;
  Input input_;
  Epilogue epilogue_[kRounds];
};

template <int kArms>
struct Matmul {
  // Decoding gets code of its own, which has no loops over tokens. A draft seldom runs one token alone, so
  // it gets code for a few instead. A format of few bits gets both, since memory does not hide its
  // instructions.
  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& ring) {
    constexpr int kFew = Body::kModel == 0 ? 1 : kDraftWidth;
    if constexpr (Body::kRows == kBatchWidth) {
      BatchMatmulTask<Body, kArms, Ring>(task, ring).run();
    } else if (step_width() <= kFew) {
      MatmulTask<Body, kArms, kFew, Ring>(task, ring).run();
    } else if constexpr (kFew == 1 && MatmulInput<Body, kDraftWidth>::kIsInColumns) {
      ring =
          step_width() <= kDraftWidth ? run_many<kDraftWidth>(task, ring) : run_many<kMaxWidth>(task, ring);
    } else {
      ring = run_many<kMaxWidth>(task, ring);
    }
  }

 private:
  // A call costs little beside such a task, and separate functions compile sooner and side by side.
  template <int kWidth, class Body, class Ring>
  __device__ __noinline__ static Ring run_many(Task<Body> task, Ring ring) {
    task.thread = Thread();
    MatmulTask<Body, kArms, kWidth, Ring>(task, ring).run();
    return ring;
  }
};

}  // namespace onekernel::device
