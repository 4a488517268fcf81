// A matmul task of any shape, a square tile of sums at a time. Each sum goes through the depth in order.
#pragma once

#include "tensor/device/tile.cuh"

namespace onekernel::tensor::device {

__device__ __forceinline__ float& tiled_sum(int row, int column) {
  return shared_at<float>(kTiledSumsAt)[row * (kTiledSide + kSumsPadding) + column];
}

// On tensor cores. A warp has 32 rows of 16 columns.
template <class LeftTile, class RightTile, bool kOfFloats = sizeof(typename LeftTile::Stored) == 4>
class TiledSums {
 public:
  __device__ __forceinline__ void add(const Thread& thread, LeftTile left, RightTile right) {
    using Factor = typename LeftTile::Stored;
#pragma unroll
    for (int k = 0; k < LeftTile::kDepth; k += 16) {
      const uint4 columns = right.fragment(thread.lane, thread.warp / 2 * 16, k);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const uint4 rows = left.fragment(thread.lane, thread.warp % 2 * 32 + r * 16, k);
        Factor::mma(sums_[r * 2], rows, {columns.x, columns.z});
        Factor::mma(sums_[r * 2 + 1], rows, {columns.y, columns.w});
      }
    }
  }

  __device__ __forceinline__ void store(const Thread& thread) const {
#pragma unroll
    for (int m = 0; m < 4; ++m)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        tiled_sum(thread.warp % 2 * 32 + m / 2 * 16 + i / 2 * 8 + thread.lane / 4,
                  thread.warp / 2 * 16 + m % 2 * 8 + thread.lane % 4 * 2 + i % 2) = sums_[m][i];
  }

 private:
  float sums_[4][4] = {};
};

// In float32. A thread has 4 rows of 4 columns.
template <class LeftTile, class RightTile>
class TiledSums<LeftTile, RightTile, true> {
 public:
  __device__ __forceinline__ void add(const Thread& thread, LeftTile left, RightTile right) {
#pragma unroll 2
    for (int k = 0; k < LeftTile::kDepth; k += 4) {
      float rows[4][4];
      float columns[4][4];
      read(left, thread.index / 16, k, rows);
      read(right, thread.index % 16, k, columns);
#pragma unroll
      for (int i = 0; i < 64; ++i) {
        float& sum = sums_[i / 4 % 4][i % 4];
        sum = fmaf(rows[i / 4 % 4][i / 16], columns[i % 4][i / 16], sum);
      }
    }
  }

  __device__ __forceinline__ void store(const Thread& thread) const {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      tiled_sum(outer<LeftTile>(thread.index / 16, i / 4), outer<RightTile>(thread.index % 16, i % 4)) =
          sums_[i / 4][i % 4];
  }

 private:
  // The four that a thread has on an axis are chosen so that its reads are whole pieces, in different banks
  // from its neighbours'.
  template <class AnyTile>
  __device__ static int outer(int owner, int i) {
    return AnyTile::kAlongDepth ? owner + i * 16 : owner * 4 + i;
  }

  template <class AnyTile>
  __device__ __forceinline__ static void read(AnyTile tile, int owner, int k, float (&values)[4][4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto run = *shared_at<Run<float, 4>>(
          AnyTile::kAlongDepth ? tile.offset(outer<AnyTile>(owner, i), k) : tile.offset(owner * 4, k + i));
#pragma unroll
      for (int j = 0; j < 4; ++j) (AnyTile::kAlongDepth ? values[i][j] : values[j][i]) = run.elements[j];
    }
  }

  float sums_[4][4] = {};
};

// Leaves a tile of sums in shared memory. Its first barrier ends the reads of the last one.
template <class LeftTile, class RightTile, class Left, class Right>
__device__ __forceinline__ void multiply(const Left& left, const Right& right, int rows, int columns,
                                         int depth) {
  static_assert(LeftTile::kBytes <= kTiledOperandBytes && RightTile::kBytes <= kTiledOperandBytes);
  constexpr int kStep = LeftTile::kDepth;
  constexpr int kAhead = (kTiledSlots - 1) * kStep;
  const auto slot_of = [](int k) {
    return kScratchAt + modulo(quotient(k, kStep), kTiledSlots) * 2 * kTiledOperandBytes;
  };
  const Thread thread;
  TiledSums<LeftTile, RightTile> sums;
#pragma unroll 1
  for (int k = -kAhead; k < depth; k += kStep) {
    if (k >= 0) {
      wait_for_copies<kTiledSlots - 2>();
      sync_task_threads();  // this step's tiles are there, and the last step's are free
    }
    if (const int ahead = k + kAhead; ahead < depth) {
      left.template fill<kTaskThreads>(LeftTile{slot_of(ahead)}, thread.index, {0, ahead, rows, depth});
      right.template fill<kTaskThreads>(RightTile{slot_of(ahead) + kTiledOperandBytes}, thread.index,
                                        {0, ahead, columns, depth});
    }
    group_copies();
    if (k >= 0) sums.add(thread, {slot_of(k)}, {slot_of(k) + kTiledOperandBytes});
  }
  sums.store(thread);
  sync_task_threads();
}

// It is not inlined, so that all bodies share its code.
template <class LeftTile, class RightTile, class T>
__device__ __noinline__ void multiply_in_place(InPlace<T> left, InPlace<T> right, int rows, int columns,
                                               int depth) {
  multiply<LeftTile, RightTile>(left, right, rows, columns, depth);
}

template <class Body>
__device__ __forceinline__ void take_tile_stats(Task& task, RowBlock block) {
  const Team team(task.thread, Body::team_bits(task), Body::team_shift(task));
  sync_task_threads();  // the last epilogue has read its own
#pragma unroll 1
  for (int first = 0; first < block.rows; first += team.rows()) {
    const int row = first + team.row;
    typename Body::Stats stats{};
    Body::take_stats(task, team, {block.batch, block.row + lesser(row, block.rows - 1), 0, 0}, stats);
    if (row < block.rows && team.member == 0) shared_at<typename Body::Stats>(kTiledStatsAt)[row] = stats;
  }
  sync_task_threads();
}

// A thread takes a column, in every fourth row.
template <class Body>
__device__ __forceinline__ void finish_tile(Task& task, Point<int> origin, int rows, int columns) {
  using Result = typename Body::Result;
  constexpr int kStep = kTaskThreads / kTiledSide;
  const int column = task.thread.index % kTiledSide;
  if (column >= columns) return;
  Point<int> at{origin.batch, 0, origin.column + column, 0};
#pragma unroll 1
  for (int first = task.thread.index / kTiledSide; first < rows; first += Result::kAtOnce * kStep) {
    typename Result::Reads reads[Result::kAtOnce];
#pragma unroll
    for (int i = 0; i < Result::kAtOnce; ++i) {
      at.row = origin.row + lesser(first + i * kStep, rows - 1);
      reads[i] = Result::fetch(task, at);
    }
#pragma unroll
    for (int i = 0; i < Result::kAtOnce; ++i) {
      const int row = first + i * kStep;
      at.row = origin.row + row;
      if (row < rows)
        store_result<Body>(task, at, reads[i], shared_at<typename Body::Stats>(kTiledStatsAt)[row],
                           tiled_sum(row, column));
    }
  }
}

template <class Body>
__device__ __forceinline__ void run_tiled(Task& task) {
  using Left = typename Body::Left;
  using Right = typename Body::Right;
  using LeftTile = Tile<typename Left::Stored, Left::kAlongDepth, kTiledSide>;
  using RightTile = Tile<typename Right::Stored, Right::kAlongDepth, kTiledSide>;
  const auto end_column = static_cast<int>(task.record().end_column);
  task.wait();
#pragma unroll 1
  for (auto row = static_cast<int>(task.record().first_row); row < static_cast<int>(task.record().end_row);) {
    const RowBlock block = RowBlock::from<Body>(task, row, kTiledSide);
    if constexpr (Body::kHasStats) take_tile_stats<Body>(task, block);
#pragma unroll 1
    for (auto column = static_cast<int>(task.record().first_column); column < end_column;
         column += kTiledSide) {
      const Point<int> origin{block.batch, block.row, column, 0};
      const int columns = lesser(kTiledSide, end_column - column);
      const auto left = source_of<Body, Left, true>(task, origin, kTiledStatsAt);
      const auto right = source_of<Body, Right, false>(task, origin, 0);
      if constexpr (Left::kInPlace && Right::kInPlace) {
        multiply_in_place<LeftTile, RightTile>(left, right, block.rows, columns, Body::depth(task));
      } else {
        multiply<LeftTile, RightTile>(left, right, block.rows, columns, Body::depth(task));
      }
      finish_tile<Body>(task, origin, block.rows, columns);
    }
    row += block.rows;
  }
}

}  // namespace onekernel::tensor::device
