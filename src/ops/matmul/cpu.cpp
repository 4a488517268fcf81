#include <algorithm>

#include "base/util.h"
#include "ops/cpu/task_view.h"
#include "ops/matmul/matmul.h"

namespace onekernel::ops {
namespace {

// Rows between two visits to the epilogue. Each visit interrupts the stream of weights, but the sums of a
// wide step should stay in the cache until it comes.
constexpr std::int64_t kBatchRows = 1024;

}  // namespace

void Matmul::run(const cpu::TaskView& task) const {
  const int width = task.tokens().width;
  const std::int64_t padded = padded_depth(depth);
  auto* inputs = task.scratch().take<float>(width * padded);
  for (int token = 0; token < width; ++token) {
    float* input = inputs + token * padded;
    task.input(0, token, {0, depth}, input);
    task.round(input, depth);
    std::fill(input + depth, input + padded, 0.0F);
  }

  auto* sums = task.scratch().take<float>(width * kBatchRows);
  const Interval columns = task.columns();
  for (std::int64_t begin = columns.begin; begin < columns.end; begin += kBatchRows / arms) {
    const Interval batch{begin, std::min(begin + kBatchRows / arms, columns.end)};
    const std::int64_t tiles = ceil_div(batch.size() * arms, kTileRows);
    task.kernels().multiply(task.matrix() + begin * arms * padded * size_of(task.anchor_dtype()), tiles,
                            padded, inputs, width, sums);
    for (int token = 0; token < width; ++token)
      task.finish(token, batch, sums + token * tiles * kTileRows, arms);
  }
}

}  // namespace onekernel::ops
