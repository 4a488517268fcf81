// On the CPU: multiplies a row of each of some tokens with one packed matrix, and finishes the results.
#pragma once

#include <array>

#include "ops/cpu/task_view.h"

namespace onekernel::ops {

class Products {
 public:
  struct Row {
    int token = 0;
    // Where it starts, in the prologue and in the output.
    std::int64_t input_column = 0;
    std::int64_t output_column = 0;
    int expert = 0;
  };

  Products(const cpu::TaskView& task, std::int64_t depth, int arms);

  void clear() { count_ = 0; }
  void add(const Row& row);
  // For `columns` of the matrix that starts at that tile of the stage's.
  void run(std::int64_t first_tile, Interval columns) const;

 private:
  void multiply(std::int64_t first_tile, std::int64_t tiles) const;

  const cpu::TaskView& task_;
  std::int64_t depth_;
  int arms_;
  float* inputs_;
  float* sums_;
  float* unpacked_;  // a tile, unless the matrix is plain
  std::array<Row, kMaxWidth> rows_;
  int count_ = 0;
};

}  // namespace onekernel::ops
