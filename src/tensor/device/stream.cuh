// The inner loop of a skinny matmul, in which each warp streams its share of the right operand by itself.
//
// A warp takes one of 2^part_bits parts of the depth, in every so many strips of columns. Its tiles come
// through a ring of its own, so the loop has no barrier.
#pragma once

#include "tensor/device/tile.cuh"

namespace onekernel::tensor::device {

// As many of a task's columns as the sums have room for.
struct Panel {
  int rows;
  int columns;
  int depth;
  int part_bits;
  int left_at;  // [row][depth] in shared memory, padded with zeros to whole tiles
  int left_pitch;
  int sums_at;  // floats [part][row][column]
  int sums_pitch;
  int position;  // along the worker's spans

  [[nodiscard]] __device__ float& sum(int part, int row, int column) const {
    return shared_at<float>(sums_at)[(part * rows + row) * sums_pitch + column];
  }
};

// A lane's place in a strip's sums.
struct Share {
  int lane;
  int part;
  int column;  // the strip's first
};

// A strip's sums on tensor cores. The strip is an mma's 16 rows, and 8 rows of the left operand its columns.
template <class Factor>
class StripOfMmas {
 public:
  template <class AnyTile>
  __device__ __forceinline__ void add(const Panel& panel, const Share& share, AnyTile tile, int depth) {
    const int lane = share.lane;
#pragma unroll
    for (int k = 0; k < AnyTile::kDepth; k += 32) {
      const uint4 first = tile.fragment(lane, 0, k);
      const uint4 second = tile.fragment(lane, 0, k + 16);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (half * 8 >= panel.rows) break;
        const int row = lesser(half * 8 + lane % 8, panel.rows - 1);
        const uint4 left =
            load_matrices<false>(panel.left_at + row * panel.left_pitch + (depth + k + lane / 8 * 8) * 2);
        Factor::mma(sums_[half][0], first, {left.x, left.y});
        Factor::mma(sums_[half][1], second, {left.z, left.w});
      }
    }
  }

  __device__ __forceinline__ void store(const Panel& panel, const Share& share) const {
    const auto [lane, part, column] = share;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (const int row = half * 8 + lane % 4 * 2 + i % 2; row < panel.rows)
          panel.sum(part, row, column + lane / 4 + i / 2 * 8) = sums_[half][0][i] + sums_[half][1][i];
    }
  }

 private:
  float sums_[2][2][4] = {};  // two chains, so that an mma seldom waits for the one before
};

// The same in float32, for kRows rows at a time. Lane 4g + q has columns g and g + 8, and every fourth run of
// four in the depth. The sums stay in shared memory: in registers, those of 16 rows would cause spills.
template <int kRows>
class StripOfFloats {
 public:
  template <class AnyTile>
  __device__ __forceinline__ void add(const Panel& panel, const Share& share, AnyTile tile, int depth) {
    constexpr int kRuns = AnyTile::kDepth / 16;
    const int lane = share.lane;
    Run<typename AnyTile::Stored, 4> right[kRuns][2];
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i)
      right[i / 2][i % 2] = run_of(tile, lane / 4 + i % 2 * 8, i / 2 * 16 + lane % 4 * 4);
#pragma unroll 1
    for (int first = 0; first < (kRows == 1 ? 1 : panel.rows); first += kRows) {
      float sums[kRows][2] = {};
#pragma unroll
      for (int i = 0; i < kRuns * kRows; ++i) {
        const int row = lesser(first + i % kRows, panel.rows - 1);
        const auto left = *shared_at<Run<float, 4>>(panel.left_at + row * panel.left_pitch +
                                                    (depth + i / kRows * 16 + lane % 4 * 4) * 4);
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          float& sum = sums[i % kRows][j % 2];
          sum = fmaf(left.elements[j / 2], right[i / kRows][j % 2].elements[j / 2].value(), sum);
        }
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        // Even lanes collect the first column, and odd ones the second.
        const bool odd = lane % 2 == 1;
        float sum = odd ? sums[i][1] : sums[i][0];
        sum += __shfl_xor_sync(kAllLanes, odd ? sums[i][0] : sums[i][1], 1);
        sums[i][0] = sum + __shfl_xor_sync(kAllLanes, sum, 2);
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (lane % 4 >= 2 || first + i >= panel.rows) break;
        float& total = panel.sum(share.part, first + i, share.column + lane / 4 + lane % 2 * 8);
        total = has_sums_ ? total + sums[i][0] : sums[i][0];
      }
    }
    has_sums_ = true;
  }

  __device__ static void store(const Panel& /*panel*/, const Share& /*share*/) {}

 private:
  template <class AnyTile>
  __device__ __forceinline__ static auto run_of(AnyTile tile, int column, int depth) {
    using Stored = typename AnyTile::Stored;
    Run<Stored, 4> run;
    if constexpr (AnyTile::kAlongDepth) {
      run = *shared_at<Run<Stored, 4>>(tile.offset(column, depth));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) run.elements[i] = *shared_at<Stored>(tile.offset(column, depth + i));
    }
    return run;
  }

  bool has_sums_ = false;
};

template <class AnyTile, class Strip, int kSlots>
class Stream {
  using Lines = InPlace<typename AnyTile::Stored>;

  // One of a warp's tiles. They go through the depth of a strip, then on to the next.
  struct Cursor {
    int column;
    int depth;
  };

 public:
  // These two are not inlined, so that all bodies share their code. Copies started by the first are under way
  // during whatever comes before the second.
  __device__ __noinline__ static void start(Panel panel, Lines right) {
    const Stream stream(panel);
    Cursor ahead = stream.first_;
#pragma unroll 1
    for (int slot = 0; slot < kSlots; ++slot) stream.request(right, ahead, slot);
  }

  __device__ __noinline__ static void finish(Panel panel, Lines right) {
    const Stream stream(panel);
    Cursor ahead = stream.first_;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) stream.advance(ahead);
    int slot = 0;
    stream.for_each_tile([&](Strip& strip, const Share& share, Cursor now) {
      wait_for_copies<kSlots - 1>();
      __syncwarp();
      strip.add(panel, share, stream.tile(slot), now.depth);
      __syncwarp();
      stream.request(right, ahead, slot);
      slot = slot + 1 == kSlots ? 0 : slot + 1;
    });
  }

  // In place of both, if the ring holds all tiles. The copies must land in between. With the panel's numbers
  // known, these come to a few instructions.
  __device__ __forceinline__ static void start_held(const Panel& panel, const Lines& right) {
    const Stream stream(panel);
    Cursor ahead = stream.first_;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot, stream.advance(ahead))
      if (ahead.column < panel.columns) stream.fill(right, ahead, slot);
    group_copies();
    stream.report(panel.columns * panel.depth);
  }

  __device__ __forceinline__ static void finish_held(const Panel& panel) {
    const Stream stream(panel);
    int slot = 0;
    stream.for_each_tile([&](Strip& strip, const Share& share, Cursor now) {
      strip.add(panel, share, stream.tile(slot++), now.depth);
    });
  }

  // In place of either pair, for an operand that is evaluated.
  template <class Source>
  __device__ __forceinline__ static void evaluate(const Panel& panel, const Source& right) {
    const Stream stream(panel);
    stream.for_each_tile([&](Strip& strip, const Share& share, Cursor now) {
      right.template fill<kLanes>(stream.tile(0), stream.thread_.lane, stream.window(now));
      __syncwarp();
      strip.add(panel, share, stream.tile(0), now.depth);
      __syncwarp();
    });
  }

 private:
  __device__ explicit Stream(const Panel& panel)
      : panel_(panel), part_(thread_.warp & ((1 << panel.part_bits) - 1)) {
    const int depth = part_ * AnyTile::kDepth;
    first_ = {depth < panel.depth ? (thread_.warp >> panel.part_bits) * kStripColumns : panel.columns, depth};
  }

  [[nodiscard]] __device__ AnyTile tile(int slot) const {
    return {kScratchAt + (thread_.warp * kSlots + slot) * AnyTile::kBytes};
  }
  [[nodiscard]] __device__ Window window(Cursor cursor) const {
    return {cursor.column, cursor.depth, panel_.columns, panel_.depth};
  }

  __device__ void advance(Cursor& cursor) const {
    cursor.depth += AnyTile::kDepth << panel_.part_bits;
    if (cursor.depth >= panel_.depth)
      cursor = {cursor.column + (kWarps >> panel_.part_bits) * kStripColumns, first_.depth};
  }

  __device__ __forceinline__ void fill(const Lines& right, Cursor cursor, int slot) const {
    right.template fill<kLanes, Reuse::none>(tile(slot), thread_.lane, window(cursor));
  }

  // Tells the prefetcher how many of the panel's elements have been asked for.
  __device__ void report(int requested) const {
    if (thread_.index == 0)
      control().position = panel_.position + requested * sizeof(typename AnyTile::Stored);
  }

  // One group of copies, even past the end, so that the groups can be counted.
  __device__ __forceinline__ void request(const Lines& right, Cursor& cursor, int slot) const {
    if (cursor.column < panel_.columns) fill(right, cursor, slot);
    group_copies();
    advance(cursor);
    report(
        lesser(cursor.column * panel_.depth + cursor.depth * kStripColumns, panel_.columns * panel_.depth));
  }

  template <class Add>
  __device__ __forceinline__ void for_each_tile(Add add) const {
#pragma unroll 1
    for (Cursor now = first_; now.column < panel_.columns;) {
      const Share share{thread_.lane, part_, now.column};
      Strip strip;
#pragma unroll 1
      for (; now.column == share.column; advance(now)) add(strip, share, now);
      strip.store(panel_, share);
    }
  }

  const Panel& panel_;
  Thread thread_;
  int part_;
  Cursor first_{};
};

}  // namespace onekernel::tensor::device
