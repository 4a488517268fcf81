#include <cmath>

#include "ops/cpu/task_view.h"
#include "ops/permute/permute.h"

namespace onekernel::ops {

void Permute::run(const cpu::TaskView& task) const {
  const Interval columns = task.columns();
  auto* row = task.scratch().take<float>(size);
  auto* order = task.scratch().take<float>(columns.size());
  auto* results = task.scratch().take<float>(columns.size());
  task.input(1, 0, columns, order);
  for (int token = 0; token < task.tokens().width; ++token) {
    task.input(0, token, {0, size}, row);
    for (std::int64_t i = 0; i < columns.size(); ++i)
      results[i] =
          row[static_cast<std::int64_t>(std::fmin(std::fmax(order[i], 0.0F), static_cast<float>(size - 1)))];
    task.store(token, columns, results);
  }
}

}  // namespace onekernel::ops
