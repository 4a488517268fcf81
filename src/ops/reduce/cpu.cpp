#include "ops/cpu/task_view.h"
#include "ops/reduce/reduce.h"

namespace onekernel::ops {

void Reduce::run(const cpu::TaskView& task) const {
  const Interval columns = task.columns();
  auto* values = task.scratch().take<float>(span);
  auto* results = task.scratch().take<float>(columns.size());
  for (int token = task.team().member; token < task.tokens().width; token += task.team().members) {
    for (std::int64_t column = columns.begin; column < columns.end; ++column) {
      task.input(0, token, {column * span, (column + 1) * span}, values);
      results[column - columns.begin] = cpu::reduce(reduction, values, span);
    }
    task.finish(token, columns, results);
  }
}

}  // namespace onekernel::ops
