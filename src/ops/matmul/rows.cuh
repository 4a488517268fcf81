// Which of a step's rows a matmul task takes, and where each one's columns lie. A plain matmul takes them
// all; ops/experts has the other kind.
#pragma once

#include "device/task.cuh"

namespace onekernel::device {

// In the step kernel, and for one token of the batch kernel.
template <class Body, int kWidth>
struct StepRows {
  static constexpr int kDepth = Body::template Prologue0<4>::kColumns;

  struct Present {
    int width;

    [[nodiscard]] __device__ bool has(int row) const { return row < width; }
    // That row, or if it is not there, one that is.
    [[nodiscard]] __device__ int stand_in(int row) const { return row == 0 ? 0 : min(row, width - 1); }
  };

  int first_token = 0;

  [[nodiscard]] __device__ Present present() const { return {kWidth == 1 ? 1 : step_width()}; }
  [[nodiscard]] __device__ int token(int row) const { return first_token + row; }
  [[nodiscard]] __device__ int input_column(int /*row*/, int column) const { return column; }
  [[nodiscard]] __device__ int output_column(int /*row*/, int column) const { return column; }
};

// In the batch kernel, whose input is staged: blocks of kStagedRows rows, of which these start at first().
template <class Body>
struct BatchRows {
  static constexpr int kDepth = Body::template Prologue0<4>::kColumns;
  static constexpr int kStagedRows = kBatchWidth;

  [[nodiscard]] __device__ int first() const { return 0; }
  [[nodiscard]] __device__ int count() const { return step_width(); }
  [[nodiscard]] __device__ int token(int row) const { return row; }
  [[nodiscard]] __device__ int output_column(int /*row*/, int column) const { return column; }
};

}  // namespace onekernel::device
