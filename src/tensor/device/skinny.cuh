// A matmul task of few rows, whose time is that of reading its right operand once.
//
// The left operand goes into shared memory whole, so its prologue is evaluated once. Beside what every matmul
// has, the body gives Strip, kSlots and kHoldsRight for its Stream, and the layout of its scratch as numbers.
#pragma once

#include "tensor/device/stream.cuh"

namespace onekernel::tensor::device {

// It is not inlined, so that all bodies share its code.
template <class T>
__device__ __noinline__ void copy_unaligned(int to, Word from, int first, int step, int length, int end) {
#pragma unroll 4
  for (int i = first; i < end; i += step)
    shared_at<T>(to)[i] = i < length ? global_at<const T>(from)[i] : T{};
}

// A team starts the copies of each row.
template <class T>
__device__ __forceinline__ void copy_left(const Panel& panel, InPlace<T> left, const Team& team) {
  const int end = team.row < panel.rows ? (panel.left_pitch - kPieceBytes) / kSizeOf<T> : 0;
  const int row_at = panel.left_at + team.row * panel.left_pitch;
  if (!left.aligned())
    return copy_unaligned<T>(row_at, left.address(team.row, 0), team.member, team.size(), panel.depth, end);
#pragma unroll 1
  for (int depth = team.member * left.kPerPiece; depth < end; depth += team.size() * left.kPerPiece)
    left.template copy_piece<Reuse::likely>(row_at + depth * kSizeOf<T>, team.row, depth, panel.depth);
  group_copies();
}

// It also leaves each row's stats in shared memory, for the epilogue.
template <class Body>
__device__ __forceinline__ void evaluate_left(Task& task, const Panel& panel, Point<int> at) {
  using Left = typename Body::Left;
  using Factor = typename Left::Stored;
  const Team team(task.thread, Body::team_bits(task), 0);
  const int end = (panel.left_pitch - kPieceBytes) / kSizeOf<Factor>;
  const bool has_row = team.row < panel.rows;
  at.row += lesser(team.row, panel.rows - 1);
  typename Body::Stats stats{};
#pragma unroll 1
  for (int first = 0; first < end; first += Left::kAtOnce * team.size()) {
    typename Left::Reads reads[Left::kAtOnce];
#pragma unroll
    for (int i = 0; i < Left::kAtOnce; ++i) {
      at.depth = lesser(first + team.member + i * team.size(), panel.depth - 1);
      reads[i] = Left::fetch(task, at);
    }
    // Here, so that the first reads are on their way meanwhile.
    if (first == 0) Body::take_stats(task, team, at, stats);
#pragma unroll
    for (int i = 0; i < Left::kAtOnce; ++i) {
      const int depth = first + team.member + i * team.size();
      at.depth = lesser(depth, panel.depth - 1);
      const float value = Left::value(task, at, reads[i], stats, 0);
      if (has_row && depth < end)
        shared_at<Factor>(panel.left_at + team.row * panel.left_pitch)[depth] =
            Factor::nearest(depth < panel.depth ? value : 0);
    }
  }
  if (has_row && team.member == 0) shared_at<typename Body::Stats>(Body::stats_at(task))[team.row] = stats;
}

// `origin` is the panel's first row and column. The first panel of a block of rows brings their left operand,
// and the first of all waits for the task's events.
template <class Body>
__device__ __forceinline__ void run_panel(Task& task, const Panel& panel, Point<int> origin, bool brings_left,
                                          bool waits) {
  using Right = typename Body::Right;
  using RightTile = Tile<typename Right::Stored, Right::kAlongDepth, kStripColumns>;
  using RightStream = Stream<RightTile, typename Body::Strip, Body::kSlots>;
  const bool is_ready = task.record().right_is_ready;
  if (waits && !is_ready) task.wait();
  const auto right = source_of<Body, Right, false>(task, origin, 0);
  if constexpr (Body::kHoldsRight) {
    RightStream::start_held(panel, right);
  } else if constexpr (Right::kInPlace) {
    RightStream::start(panel, right);
  }
  if (waits && is_ready) task.wait();
  // Before the epilogue's reads, since a call waits for those that are under way.
  if constexpr (Body::Left::kInPlace)
    if (brings_left)
      copy_left(panel, Body::Left::lines(task, origin), Team(task.thread, Body::team_bits(task), 0));

  const int parts = lesser(1 << panel.part_bits, (panel.depth + RightTile::kDepth - 1) / RightTile::kDepth);
  const int results = panel.rows * panel.columns;
#pragma unroll 1
  for (int first = 0; first < results; first += kTaskThreads) {
    const int index = lesser(first + task.thread.index, results - 1);
    const int row = Body::rows(task) == 1 ? 0 : quotient(index, panel.columns);
    const int column = index - row * panel.columns;
    const Point<int> at{origin.batch, origin.row + row, origin.column + column, 0};
    const auto reads = Body::Result::fetch(task, at);
    // Here, so that the epilogue's first reads are on their way meanwhile.
    if (first == 0) {
      if constexpr (!Body::Left::kInPlace)
        if (brings_left) evaluate_left<Body>(task, panel, origin);
      if (Body::kHoldsRight || (Body::Left::kInPlace && brings_left)) wait_for_copies<0>();
      sync_task_threads();  // which also ends the last panel's reads of the sums
      if constexpr (Body::kHoldsRight) {
        RightStream::finish_held(panel);
      } else if constexpr (Right::kInPlace) {
        RightStream::finish(panel, right);
      } else {
        RightStream::evaluate(panel, right);
      }
      sync_task_threads();
    }
    float product = panel.sum(0, row, column);
#pragma unroll
    for (int part = 1; part < kWarps; ++part)
      if (part < parts) product += panel.sum(part, row, column);
    if (first + task.thread.index < results)
      store_result<Body>(task, at, reads, shared_at<typename Body::Stats>(Body::stats_at(task))[row],
                         product);
  }
}

template <class Body>
__device__ __forceinline__ void run_skinny(Task& task) {
  const auto first_row = static_cast<int>(task.record().first_row);
  const auto first_column = static_cast<int>(task.record().first_column);
  const auto end_column = static_cast<int>(task.record().end_column);
  const int most_columns = Body::panel_columns(task);
  Panel panel{0,
              0,
              Body::depth(task),
              Body::part_bits(task),
              Body::left_at(task),
              Body::left_pitch(task),
              Body::sums_at(task),
              most_columns + kSumsPadding,
              0};
  auto position = static_cast<unsigned>(task.record().position);
#pragma unroll 1
  for (int row = first_row; row < static_cast<int>(task.record().end_row); row += panel.rows) {
    const RowBlock block = RowBlock::from<Body>(task, row, Body::rows_at_once(task));
    panel.rows = Body::rows_at_once(task) == 1 ? 1 : block.rows;
    if (row != first_row) sync_task_threads();  // the last epilogue has read its stats
#pragma unroll 1
    for (int column = first_column; column < end_column; column += most_columns) {
      panel.columns = lesser(most_columns, end_column - column);
      panel.position = static_cast<int>(position);
      run_panel<Body>(task, panel, {block.batch, block.row, column, 0}, column == first_column,
                      column == first_column && row == first_row);
      position += panel.columns * panel.depth * sizeof(typename Body::Right::Stored);
    }
  }
}

}  // namespace onekernel::tensor::device
