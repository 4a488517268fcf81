#include <array>
#include <cmath>

#include "ops/argmax/argmax.h"
#include "ops/cpu/task_view.h"

namespace onekernel::ops {
namespace {

// The index of the first largest of values[0], values[stride] and so on, below `count`.
std::int64_t first_largest(const float* values, std::int64_t count, int stride) {
  std::int64_t best = 0;
  float largest = values[0];
  for (std::int64_t i = 0; i < count; i += stride) {
    if (values[i] <= largest) continue;
    if (std::isnan(values[i])) return i;
    best = i;
    largest = values[i];
  }
  return best;
}

}  // namespace

void ArgmaxParts::run(const cpu::TaskView& task) const {
  auto* values = task.scratch().take<float>(kArgmaxPart);
  for (int token = 0; token < task.tokens().width; ++token) {
    for (std::int64_t column = task.columns().begin; column < task.columns().end; column += 2) {
      const std::int64_t begin = column / 2 * kArgmaxPart;
      const Interval part{begin, std::min(begin + kArgmaxPart, columns)};
      task.input(0, token, part, values);
      const std::int64_t best = first_largest(values, part.size(), 1);
      const std::array pair{values[best], static_cast<float>(begin + best)};
      task.store(token, {column, column + 2}, pair.data());
    }
  }
}

void ArgmaxMerge::run(const cpu::TaskView& task) const {
  auto* pairs = task.scratch().take<float>(2 * parts);
  for (int token = 0; token < task.tokens().width; ++token) {
    task.input(0, token, {0, 2 * parts}, pairs);
    task.store(token, {0, 1}, &pairs[first_largest(pairs, 2 * parts, 2) + 1]);
  }
}

}  // namespace onekernel::ops
