// A matmul in the wide kernel. The workers first evaluate its input once, and then each takes plots of the
// result: 128 of the matrix's rows by 256 tokens.
//
// The weights are the operand that a wgmma takes from registers. A lane loads them as it does for an mma, so
// the packed layout serves both kernels, and the staged input is permuted to match.
#pragma once

#include "device/wide/task.cuh"
#include "formats/blocks.cuh"
#include "ops/matmul/wide_feeder.cuh"

namespace onekernel::device::wide {

// Whose row of the input and the result it is, and where its columns start in each.
struct Origin {
  int token;
  int input_column = 0;
  int output_column = 0;
};

// The rows of a plain matmul are the chunk's tokens. ops/experts has the other kind.
template <class Body>
struct ChunkRows {
  static constexpr int kDepth = Body::template Prologue0<4>::kColumns;
  static constexpr int kColumns = Task<Body>::kColumns;
  static constexpr int kEpilogueStats = Body::template Prologue0<4>::kStats;

  const Arguments& arguments;

  [[nodiscard]] __device__ int end() const { return arguments.width; }
  // One number that origin_of() takes, and that is cheap to keep.
  [[nodiscard]] __device__ int source(int row) const { return row; }
  __device__ static Origin origin_of(int source) { return {source}; }
  [[nodiscard]] __device__ char* line(int row, int index) const {
    return staged_line(arguments, row, index, ceil_div(kDepth, kLineColumns));
  }
};

template <class Body, int kArms, class Taken>
class MatmulTask {
  using T = typename Body::AnchorType;
  using Format = typename Body::Format;
  using Input = typename Body::template Prologue0<4>;
  static_assert(Format::kSpan.codes_at(2) <= kTileRoom);

  static constexpr int kDepth = Taken::kDepth;
  static constexpr int kBlocks = ceil_div(kDepth, kBlockColumns);
  static constexpr int kLines = ceil_div(kDepth, kLineColumns);
  static constexpr int kColumns = Taken::kColumns;

  // A squad's sums turn over in shared memory, so many tokens at a time. A thread then takes four columns.
  static constexpr int kSquadRows = kWidePlotRows / 2;
  static constexpr int kTurnTokens = 64;
  static constexpr int kTokenThreads = kSquadRows / kArms / 4;
  static constexpr int kSites = kTurnTokens * kTokenThreads / kSquadThreads;
  using Turn = float[kTurnTokens][kSquadRows + 4];
  static_assert(2 * sizeof(Turn) == kWideScratchBytes);

  // Until then, each warp keeps the sides of its two tiles there.
  static constexpr int kSideBytes = Format::kSpan.side_bytes;
  static_assert(kSquadWarps * 2 * kTileRoom <= sizeof(Turn));

  using Sums = float[kWidePlotTokens / 2];

 public:
  __device__ MatmulTask(const Task<Body>& task, Progress& progress, const Taken& rows)
      : task_(task), arguments_(task.arguments), progress_(progress), rows_(rows), lane_(task.thread.lane) {}

  // For all task threads: the plot whose slots come next, of the rows from `first_row` on.
  __device__ __forceinline__ void run_plot(const Plots& plots, int plot, int first_row = 0) {
    if constexpr (kSideBytes > 0) sync_squad(task_.thread.warp / kSquadWarps);
    Sums sums = {};
#pragma unroll 1
    for (int line = 0; line < kLines; ++line) multiply(sums, line);
    const int first_token = first_row + plots.first_token(plot);
#pragma unroll 1
    for (int token = 0; token < min(kWidePlotTokens, rows_.end() - first_token); token += kTurnTokens)
      finish(sums, token, first_token + token, plots.first_tile(plot) * kTileRows);
  }

  // For a whole warp.
  __device__ __forceinline__ void stage_input(int row, const Origin& origin) const {
    float stats[kMaxStats] = {};
    float totals[kMaxStats] = {};
    const auto accumulate = [&](int stat, const auto& site, int column) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (column + i < kDepth)
          totals[stat] = combine(Input::reduction(stat), totals[stat], site.evaluate(stat, i, stats));
    };
#pragma unroll
    for (int stat = 0; stat < Input::kStats; ++stat) {
      totals[stat] = identity(Input::reduction(stat));
      if (stat >= Input::kEarlyStats) continue;
      for_each_site<Body::template Prologue0, 4, kDepth>(
          task_, origin.token, origin.input_column,
          [&](const auto& site, int column) { accumulate(stat, site, column); });
      stats[stat] = across_lanes(Input::reduction(stat), totals[stat]);
    }
    for_each_site<Body::template Prologue0, 4, kDepth>(
        task_, origin.token, origin.input_column, [&](const auto& site, int column) {
          const auto value = [&](int i) { return column + i < kDepth ? site.evaluate(kValue, i, stats) : 0; };
          write_input(row, column, {T::word(value(0), value(1)), T::word(value(2), value(3))});
#pragma unroll
          for (int stat = Input::kEarlyStats; stat < Input::kStats; ++stat) accumulate(stat, site, column);
        });
#pragma unroll
    for (int stat = 0; stat < Taken::kEpilogueStats; ++stat) {
      if (stat >= Input::kEarlyStats) stats[stat] = across_lanes(Input::reduction(stat), totals[stat]);
      if (lane_ == 0) arguments_.stats[row * kMaxStats + stat] = stats[stat];
    }
  }

 private:
  // Lane 4g + q has columns 8q to 8q + 7 of a block of weights, and word p of those meets word q of the
  // block's piece p. So a block's words are transposed, and two lanes trade one to have neighbours.
  __device__ void write_input(int row, int column, uint2 words) const {
    const int q = lane_ % 8 / 2;
    const unsigned other = __shfl_xor_sync(kAllLanes, q % 2 == 0 ? words.y : words.x, 2);
    const int piece = lane_ / 8 % 2 * 4 + lane_ % 2 * 2 + q % 2;
    if (column >= kLines * kLineColumns) return;
    char* line = rows_.line(row, column / kLineColumns);
    *reinterpret_cast<uint2*>(line + (piece ^ row % 8) * 16 + q / 2 * 8) =
        q % 2 == 0 ? uint2{words.x, other} : uint2{other, words.y};
  }

  [[nodiscard]] __device__ char* kept_side(int tile) const {
    const int warp = task_.thread.warp;
    return wide_scratch() + warp / kSquadWarps * sizeof(Turn) + (warp % kSquadWarps * 2 + tile) * kTileRoom;
  }

  __device__ void keep_sides(const char* rooms) const {
    constexpr int kPieces = kSideBytes / sizeof(uint4);
#pragma unroll
    for (int first = 0; first < 2 * kPieces; first += kLanes)
      if (const int piece = first + lane_; piece < 2 * kPieces)
        reinterpret_cast<uint4*>(kept_side(piece / kPieces))[piece % kPieces] =
            reinterpret_cast<const uint4*>(rooms + piece / kPieces * kTileRoom)[piece % kPieces];
    __syncwarp();
  }

  // While one squad waits here for its wgmmas and loads the next weights, the other's keep the tensor cores
  // busy.
  __device__ __forceinline__ void multiply(Sums& sums, int line) {
    const bool has_second_block = kBlocks % 2 == 0 || line + 1 < kLines;
    const unsigned slot = progress_.slots % kWideSlots;
    bounded_wait(arguments_,
                 [&] { return try_wait(control().full[slot], progress_.slots / kWideSlots & 1); });
    ++progress_.slots;
    const char* input = slot_at(static_cast<int>(slot));
    const char* rooms = input + kInputBytes + task_.thread.warp * 2 * kTileRoom;
    if constexpr (kSideBytes > 0)
      if (2 * line % kSpanBlocks == 0) keep_sides(rooms);
    // Each block of this warp's two tiles.
    typename Format::Block blocks[4];
    read_blocks<Format>(blocks, [&](int i) {
      return BlockPlace{kept_side(i % 2),
                        (2 * line + i / 2) % kSpanBlocks,
                        lane_,
                        rooms + i % 2 * kTileRoom + kSideBytes,
                        i / 2 * kLanes + lane_,
                        i < 2 || has_second_block};
    });
    uint4 weights[4];
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      const uint4 upper = Format::widen(blocks[2 * block]);
      const uint4 lower = Format::widen(blocks[2 * block + 1]);
      weights[2 * block] = {upper.x, lower.x, upper.y, lower.y};
      weights[2 * block + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
    begin_wgmmas(sums, weights);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      wgmma<kIsBfloat16<T>, kWidePlotTokens>(sums, weights[i], describe_lines(input + 32 * i));
    end_wgmmas(sums);
    arrive_as_warp(control().empty[slot], 0);
  }

  __device__ __forceinline__ void finish(const Sums& sums, int in_plot, int first_token,
                                         int first_row) const {
    const int squad = task_.thread.warp / kSquadWarps;
    const int member = task_.thread.index % kSquadThreads;
    const int column = (first_row + squad * kSquadRows) / kArms + member % kTokenThreads * 4;
    const auto token = [&](int site) { return (site * kSquadThreads + member) / kTokenThreads; };
    Site<Body::template Epilogue, 4> sites[kSites];
    float stats[kSites][kMaxStats];
    int sources[kSites];
#pragma unroll
    for (int i = 0; i < kSites; ++i) {
      const int inside = min(first_token + token(i), rows_.end() - 1);
      const Origin origin = Taken::origin_of(sources[i] = rows_.source(inside));
      sites[i].fetch(task_.operands, origin.token, origin.output_column + column);
#pragma unroll
      for (int stat = 0; stat < Taken::kEpilogueStats; ++stat)
        stats[i][stat] = __uint_as_float(load_relaxed(arguments_.stats + inside * kMaxStats + stat));
    }

    Turn& turn = reinterpret_cast<Turn*>(wide_scratch())[squad];
    float* own = &turn[lane_ % 4 * 2][task_.thread.warp % kSquadWarps * 16 + lane_ / 4];
    sync_squad(squad);
#pragma unroll
    for (int first = 0; first < kWidePlotTokens; first += kTurnTokens) {
      if (first != in_plot) continue;
#pragma unroll
      for (int i = 0; i < kTurnTokens / 2; ++i)
        own[(i / 4 * 8 + i % 2) * (kSquadRows + 4) + i % 4 / 2 * 8] = sums[first / 2 + i];
    }
    sync_squad(squad);

#pragma unroll
    for (int i = 0; i < kSites; ++i) {
      struct alignas(16) Results {
        float of[4 * kArms];
      };
      const Results results = reinterpret_cast<const Results*>(turn[token(i)])[member % kTokenThreads];
      const Origin origin = Taken::origin_of(Body::kIsRouted ? sources[i] : first_token + token(i));
      if (first_token + token(i) < rows_.end() && column < kColumns)
        task_.template store<4>(origin.token, origin.output_column + column, [&](int of) {
          return sites[i].evaluate(kValue, of, stats[i], results.of + of * kArms);
        });
    }
  }

  const Task<Body>& task_;
  const Arguments& arguments_;
  Progress& progress_;
  const Taken rows_;
  const int lane_;
};

template <int kArms>
struct Matmul {
  template <class Body>
  __device__ __forceinline__ static void run(const Task<Body>& task, Progress& progress) {
    const Arguments& arguments = task.arguments;
    MatmulTask<Body, kArms, ChunkRows<Body>> matmul(task, progress, {arguments});
#pragma unroll 1
    for (int token = task.warp(); token < arguments.width; token += task.warps())
      matmul.stage_input(token, {token});
    progress.meet(arguments, task.thread);

    const Plots plots(arguments.width, ceil_div(Task<Body>::kColumns * kArms, kTileRows));
#pragma unroll 1
    for (int plot = static_cast<int>(blockIdx.x); plot < plots.count; plot += static_cast<int>(gridDim.x))
      matmul.run_plot(plots, plot);
  }
};

}  // namespace onekernel::device::wide
