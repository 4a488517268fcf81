// A matmul task in the batch kernel. Each warp sums the same blocks in the same order as in the step kernel,
// so a token gets the same bits. But two tiles are an mma's 16 rows, and the tokens are its columns.
//
// Every task reads the whole input, so none evaluates it for itself. Unless it is an activation as it
// stands, the stage's tasks first work out a token each, and meet.
#pragma once

#include "device/ring.cuh"
#include "formats/blocks.cuh"
#include "ops/matmul/input.cuh"

namespace onekernel::device {

// For all threads of a stage's tasks. It orders their earlier writes before their later reads.
template <class Body>
__device__ __forceinline__ void meet_team(const Task<Body>& task) {
  Counter& meeting = task.arguments.counters[task.meeting];
  sync_task_threads();
  if (task.thread.index == 0) release_increment(&meeting.value);
  if (task.thread.warp == 0) wait_for_count(meeting, Body::kMembers * (control().runs[Body::kModel] + 1U));
  sync_task_threads();
}

// For all threads of a task: evaluates one row of its input, as row `place` of the kRows that are staged.
template <int kRows, class Body, class Input>
__device__ __forceinline__ void stage_row(const Task<Body>& task, Input& row, int place) {
  row.take_early_stats();
  row.hand_over([&](int column, uint2 words) {
    if (column < padded_depth(Input::kDepth))
      store_pair(
          reinterpret_cast<typename Body::AnchorType*>(task.exchange) + blocked_index(kRows, place, column),
          words.x, words.y);
  });
}

template <class Body, int kArms, class Ring, class Taken = BatchRows<Body>>
class BatchMatmulTask {
  using T = typename Body::AnchorType;
  using Format = typename Body::Format;
  using Input = MatmulInput<Body, 1>;
  using Epilogue = Site<Body::template Epilogue, 4>;

  static constexpr int kStats = Body::kStagesInput ? Body::template Prologue0<4>::kStats : 0;
  static constexpr int kBlocks = ceil_div(Taken::kDepth, kBlockColumns);
  static constexpr int kTileColumns = kTileRows / kArms;
  static constexpr int kPairColumns = kBatchSlotTiles * kTileColumns;
  static constexpr int kGroupColumns = kGroupTiles * kTileColumns;
  static constexpr int kPairs = ceil_div(lesser(Body::kMostColumns, kGroupColumns), kPairColumns);
  static constexpr int kOctets = kBatchWidth / 8;  // of tokens

  // The warps' sums meet for two pairs at a time, and a thread then takes four columns of each of its sites.
  static constexpr int kTurnRows = 2 * kBatchSlotTiles * kTileRows;
  static constexpr int kTurns = ceil_div(kPairs, 2);
  static constexpr int kTokenSites = kTurnRows / kArms / 4;
  static constexpr int kSites = kBatchWidth * kTokenSites / kTaskThreads;

  using Sums = float[kPairs][kOctets][4];

  // One block of each.
  struct Operands {
    uint4 tokens[kOctets];
    uint4 weights[kPairs][kBatchSlotTiles];
  };

  union WarpScratch {
    uint4 inputs[kInputPlaces][kOctets][kLanes];
    float sums[kBatchWidth][kTurnRows];
  };
  static_assert(kWarps * sizeof(WarpScratch) == kBatchScratchBytes);

 public:
  __device__ BatchMatmulTask(const Task<Body>& task, Ring& ring, const Taken& rows = {})
      : task_(task),
        ring_(ring),
        rows_(rows),
        warp_(task.thread.warp),
        lane_(task.thread.lane),
        width_(rows.count()) {}

  __device__ __forceinline__ void run() {
    if constexpr (Body::kStagesInput) stage_input();
    task_.note_inputs_ready();
#pragma unroll 1
    for (int first = task_.begin; first < task_.end; first += kGroupColumns) {
      // Other workers wrote the input, and this one has used the scratch.
      fence_proxies();
      __syncwarp();
#pragma unroll
      for (int place = 0; place < kInputPlaces; ++place) request(place * kWarps + warp_, place, 0);
      fetch_epilogue(first);
      Sums sums = {};
      int place = 0;
#pragma unroll 1
      for (int block = warp_; block - warp_ < kBlocks; block += kWarps) {
        multiply(sums, block, place, min(ceil_div(task_.end - first, kPairColumns), kPairs));
        place = place + 1 == kInputPlaces ? 0 : place + 1;
      }
      finish(first, sums);
    }
  }

 private:
  [[nodiscard]] __device__ T* input() const { return reinterpret_cast<T*>(task_.exchange); }
  [[nodiscard]] __device__ float* stats_of(int token) const {
    return task_.exchange + kBlocks * kInputBlockBytes / 4 + token * kMaxStats;
  }
  __device__ static WarpScratch& scratch_of(int warp) { return scratch<WarpScratch[kWarps]>()[warp]; }

  __device__ __forceinline__ void stage_input() const {
#pragma unroll 1
    for (int token = task_.member; token < width_; token += Body::kMembers) {
      Input row(task_, {token});
      stage_row<kBatchWidth>(task_, row, token);
      if constexpr (kStats > 0) {
        row.share_late_stats();
        sync_task_threads();
        float stats[kMaxStats];
        Input::read_stats(0, kStats, stats);
#pragma unroll
        for (int stat = 0; stat < kStats; ++stat)
          if (task_.thread.index == 0) store_relaxed(stats_of(token) + stat, __float_as_uint(stats[stat]));
        if (token + Body::kMembers < width_) sync_task_threads();
      }
    }
    meet_team(task_);
  }

  // Starts the copy of a block, once the reads that `words_read` was computed from have returned.
  __device__ void request(int block, int place, unsigned words_read) const {
    if (block < kBlocks && lane_ == 0)
      start_bulk_copy(scratch_of(warp_).inputs[place] + zero_after(words_read),
                      input() + (block * Taken::kStagedRows + rows_.first()) * kBlockColumns,
                      width_ * kBlockColumns * 2, Ring::input_landed(warp_, place), sharing_policy());
  }

  // Rows past the step's width hold anything, and so do those past the last tile. They only reach their own
  // sums.
  __device__ __forceinline__ void multiply(Sums& sums, int block, int place, int pairs) {
    const bool exists = kBlocks % kWarps == 0 || block < kBlocks;
    if (exists) ring_.wait_for_input(warp_, place);
    // A lane looks after each pair's slot, so that the warp waits once.
    RingCursor own = ring_;
    own.advance(min(lane_, pairs - 1));
    static_cast<void>(own.acquire());
    __syncwarp();

    Operands operands;
    unsigned words_read = 0;
    const auto read_tokens = [&](int first) {
#pragma unroll
      for (int octet = first; octet < first + kOctets / 2; ++octet)
        words_read |= (operands.tokens[octet] = scratch_of(warp_).inputs[place][octet][lane_]).x;
    };
    read_tokens(0);
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      typename Format::Block blocks[kBatchSlotTiles];
      words_read |= read_blocks<Format>(blocks, [&](int tile) {
        return place_in<Format>(ring_.data() + tile * kTaskThreads, task_.thread);
      });
#pragma unroll
      for (int tile = 0; tile < kBatchSlotTiles; ++tile)
        operands.weights[pair][tile] = Format::widen(blocks[tile]);
      if (pair == 0 || pair < pairs) ring_.advance();
    }
    read_tokens(kOctets / 2);

    // The first mmas start while the last reads are still under way.
    if (exists) multiply_half(sums, operands, 0);
    __syncwarp();
    if (lane_ < pairs) arrive_after(control().empty[own.slot], words_read);
    request(block + kInputPlaces * kWarps, place, words_read);
    if (exists && width_ > kBatchWidth / 2) multiply_half(sums, operands, kOctets / 2);
  }

  __device__ __forceinline__ static void multiply_half(Sums& sums, const Operands& operands, int first) {
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const uint4 upper = operands.weights[pair][0];
      const uint4 lower = operands.weights[pair][1];
      const uint4* tokens = operands.tokens;
#pragma unroll
      for (int i = first; i < first + kOctets / 2; ++i)
        mma(T{}, sums[pair][i], {upper.x, lower.x, upper.y, lower.y}, {tokens[i].x, tokens[i].y});
#pragma unroll
      for (int i = first; i < first + kOctets / 2; ++i)
        mma(T{}, sums[pair][i], {upper.z, lower.z, upper.w, lower.w}, {tokens[i].z, tokens[i].w});
    }
  }

  // Each two tokens swap their tiles otherwise, so that writing meets no bank conflict.
  __device__ static float* sum_at(int warp, int token, int row) {
    return &scratch_of(warp).sums[token][row ^ token / 2 % 4 * kTileRows];
  }

  __device__ static int row_of(const Thread& thread) { return thread.index % kTokenSites * 4 * kArms; }
  __device__ static int token_of(const Thread& thread, int site) {
    return (site * kTaskThreads + thread.index) / kTokenSites;
  }
  __device__ static int column_of(const Thread& thread, int turn) {
    return (turn * kTurnRows + row_of(thread)) / kArms;
  }

  __device__ __forceinline__ void fetch_epilogue(int first) {
    const Thread thread;
#pragma unroll
    for (int site = 0; site < kSites; ++site) {
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn)
        sites_[turn][site].fetch(
            task_.operands, rows_.token(token_of(thread, site)),
            rows_.output_column(token_of(thread, site), first + column_of(thread, turn)));
#pragma unroll
      for (int stat = 0; stat < kStats; ++stat)
        stats_[site][stat] = __uint_as_float(load_relaxed(stats_of(token_of(thread, site)) + stat));
    }
  }

  // Adds up the warps' sums, in their order, and runs the epilogue on them.
  __device__ __forceinline__ void finish(int first, const Sums& sums) const {
    __syncwarp();
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const Thread thread;
#pragma unroll
      for (int pair = 2 * turn; pair < lesser(2 * turn + 2, kPairs); ++pair)
#pragma unroll
        for (int i = 0; i < 4 * kOctets; ++i)
          sum_at(thread.warp, thread.lane % 4 * 2,
                 pair % 2 * 16 + i % 4 / 2 * 8)[(i / 4 * 8 + i % 2) * kTurnRows + thread.lane / 4] =
              sums[pair][i / 4][i % 4];
      sync_task_threads();
#pragma unroll
      for (int site = 0; site < kSites; ++site)
        if (const int column = first + column_of(thread, turn);
            token_of(thread, site) < width_ && column < task_.end)
          finish_site(token_of(thread, site), row_of(thread), column, sites_[turn][site], stats_[site]);
      sync_task_threads();
    }
  }

  __device__ void finish_site(int token, int row, int column, const Epilogue& site,
                              const float* stats) const {
    struct alignas(16) Results {
      float of[4 * kArms];
    };
    Results results = *reinterpret_cast<const Results*>(sum_at(0, token, row));
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      const Results part = *reinterpret_cast<const Results*>(sum_at(warp, token, row));
#pragma unroll
      for (int i = 0; i < 4 * kArms; ++i) results.of[i] += part.of[i];
    }
    const auto value = [&](int i) { return site.evaluate(kValue, i, stats, results.of + i * kArms); };
    task_.store(rows_.token(token), rows_.output_column(token, column),
                float4{value(0), value(1), value(2), value(3)});
  }

  const Task<Body>& task_;
  Ring& ring_;
  const Taken rows_;
  const int warp_;
  const int lane_;
  const int width_;
  Epilogue sites_[kTurns][kSites];
  float stats_[kSites][kMaxStats];
};

}  // namespace onekernel::device
