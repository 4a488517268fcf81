// Map and scatter tasks.
#pragma once

#include "tensor/device/task.cuh"

namespace onekernel::tensor::device {

// A team takes a row: its stats, then its columns.
template <class Body>
__device__ __forceinline__ void run_map(Task& task) {
  using Index = typename Body::Index;
  using Result = typename Body::Result;
  const Team team(task.thread, Body::team_bits(task), Body::team_shift(task));
  const auto end_row = static_cast<Index>(task.record().end_row);
  const auto first_column = static_cast<Index>(task.record().first_column);
  const auto end_column = static_cast<Index>(task.record().end_column);
  task.wait();
#pragma unroll 1
  for (auto row = static_cast<Index>(task.record().first_row); row < end_row; row += team.rows()) {
    Point<Index> at{0, lesser<Index>(row + team.row, end_row - 1), 0, 0};
    typename Body::Stats stats{};
#pragma unroll 1
    for (Index first = first_column; first < end_column; first += Result::kAtOnce * team.size()) {
      typename Result::Reads reads[Result::kAtOnce];
#pragma unroll
      for (int i = 0; i < Result::kAtOnce; ++i) {
        at.column = lesser<Index>(first + team.member + i * team.size(), end_column - 1);
        reads[i] = Result::fetch(task, at);
      }
      // Here, so that the first columns' reads are on their way meanwhile.
      if (first == first_column) Body::take_stats(task, team, at, stats);
#pragma unroll
      for (int i = 0; i < Result::kAtOnce; ++i) {
        at.column = first + team.member + i * team.size();
        if (at.column < end_column && row + team.row < end_row)
          store_result<Body>(task, at, reads[i], stats, 0);
      }
    }
  }
}

// A thread takes a column, and goes through the depth in order. No other column has its addresses.
template <class Body>
__device__ __forceinline__ void run_scatter(Task& task) {
  using Index = typename Body::Index;
  using Output = typename Body::Output;
  using Result = typename Body::Result;
  const Index depth = Body::depth(task);
  const auto end_column = static_cast<Index>(task.record().end_column);
  Point<Index> at{0, 0, static_cast<Index>(task.record().first_column) + task.thread.index, 0};
  task.wait();
#pragma unroll 1
  for (; at.column < end_column; at.column += kTaskThreads) {
#pragma unroll 1
    for (Index first = 0; first < depth; first += Result::kAtOnce) {
      typename Result::Reads reads[Result::kAtOnce];
#pragma unroll
      for (int i = 0; i < Result::kAtOnce; ++i) {
        at.depth = lesser<Index>(first + i, depth - 1);
        reads[i] = Result::fetch(task, at);
      }
#pragma unroll
      for (int i = 0; i < Result::kAtOnce; ++i) {
        at.depth = first + i;
        if (at.depth >= depth) break;
        Output& element = task.tensor<Output>(0)[Result::address(task, at, reads[i], {}, 0)];
        element = Output::nearest(Body::update(element, Result::value(task, at, reads[i], {}, 0)));
      }
    }
  }
}

}  // namespace onekernel::tensor::device
