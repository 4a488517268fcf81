// How the wide kernel cuts a matmul into plots, and how a warp fills the ring for them.
#pragma once

#include "device/wide/task.cuh"

namespace onekernel::device::wide {

constexpr int kPlotTiles = kWidePlotRows / kTileRows;
// A slot has a line of the input for each token. Then it has room for each tile: for a side, and those two
// blocks. A side comes only with its span's first line, since one warp cannot start twice the copies in time.
constexpr int kTileRoom = 2 * Span().block_bytes;
constexpr int kInputBytes = kWidePlotTokens * kLineBytes;
static_assert(kInputBytes + kPlotTiles * kTileRoom == kWideSlotBytes);

// Neighbouring plots share their weights, so those come from memory once.
struct Plots {
  int across;  // the tokens
  int count;

  __device__ Plots(int width, int tiles)
      : across(ceil_div(width, kWidePlotTokens)), count(across * ceil_div(tiles, kPlotTiles)) {}

  [[nodiscard]] __device__ int first_tile(int plot) const { return plot / across * kPlotTiles; }
  [[nodiscard]] __device__ int first_token(int plot) const { return plot % across * kWidePlotTokens; }
};

// Where a token's line of the staged input lies, of `lines` that each token has.
__device__ inline char* staged_line(const Arguments& arguments, int token, int line, int lines) {
  return arguments.staged + (1LL * (token / kWidePlotTokens) * lines + line) * kInputBytes +
         token % kWidePlotTokens * kLineBytes;
}

template <class Kernel>
__device__ inline Span span_of(const unsigned long long* record) {
  if (!Kernel::kHasFormats) return {};
  return {static_cast<int>(__ldg(record + kStageSideBytes)),
          static_cast<int>(__ldg(record + kStageBlockBytes))};
}

template <class Kernel>
__device__ inline const char* tile_at(const unsigned long long* record, long long tile, int blocks) {
  const char* matrix = Binder{record}.bind<char>(kStageMatrix);
  if (!Kernel::kHasFormats) return matrix + tile * blocks * Span().block_bytes;
  return matrix + tile * tile_pitch(span_of<Kernel>(record).tile_bytes(blocks));
}

// One warp fills the ring for a plot. Lane t has where its tile t starts, and the lane after those where its
// `input_bytes` start, whose next line is `input_pitch` further on. `slots` counts those that it has filled.
// Returns false if the launch has failed.
__device__ __forceinline__ bool feed_plot(const Arguments& arguments, const char* from, Span span, int blocks,
                                          int input_bytes, int input_pitch, int lane, unsigned& slots) {
  const bool brings_input = lane == kPlotTiles;
#pragma unroll 1
  for (int left = blocks; left > 0;
       left -= 2, ++slots, from += brings_input ? input_pitch : 2 * span.block_bytes) {
    const unsigned slot = slots % kWideSlots;
    bounded_wait(arguments, [&] { return try_wait(control().empty[slot], ~(slots / kWideSlots) & 1); });
    if (__any_sync(kAllLanes, control().given_up)) return false;
    const int code_bytes = min(left, 2) * span.block_bytes;
    const int side_bytes = (blocks - left) % kSpanBlocks == 0 ? span.side_bytes : 0;
    if (lane == 0) expect_bytes(control().full[slot], input_bytes + kPlotTiles * (side_bytes + code_bytes));
    __syncwarp();
    if (lane <= kPlotTiles)
      start_expected_copy(
          slot_at(static_cast<int>(slot)) +
              (brings_input ? 0 : kInputBytes + lane * kTileRoom + span.side_bytes - side_bytes),
          from, brings_input ? input_bytes : side_bytes + code_bytes, control().full[slot]);
    if (!brings_input) from += side_bytes;
  }
  return true;
}

// The same for a stage, if that is a matmul.
template <class Kernel>
__device__ inline void feed_matmul(const Arguments& arguments, const unsigned long long* record, int lane,
                                   unsigned& slots) {
  const auto tiles = static_cast<int>(__ldg(record + kStageTiles));
  const auto blocks = static_cast<int>(__ldg(record + kStageBlocks));
  const Plots plots(arguments.width, tiles);
  if (static_cast<int>(blockIdx.x) >= plots.count) return;
  wait_for_meeting(arguments, static_cast<unsigned>(__ldg(record + kStageMeeting)));
  fence_proxies();
#pragma unroll 1
  for (int plot = static_cast<int>(blockIdx.x); plot < plots.count; plot += static_cast<int>(gridDim.x)) {
    // Past the matrix's end, its last tile is repeated.
    const char* from = lane == kPlotTiles
                           ? staged_line(arguments, plots.first_token(plot), 0, ceil_div(blocks, 2))
                           : tile_at<Kernel>(record, min(plots.first_tile(plot) + lane, tiles - 1), blocks);
    if (!feed_plot(arguments, from, span_of<Kernel>(record), blocks, kInputBytes, kInputBytes, lane, slots))
      return;
  }
}

}  // namespace onekernel::device::wide
