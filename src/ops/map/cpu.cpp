#include "ops/cpu/task_view.h"
#include "ops/map/map.h"

namespace onekernel::ops {

void Map::run(const cpu::TaskView& task) const {
  for (int token = 0; token < task.tokens().width; ++token) task.finish(token, task.columns());
}

}  // namespace onekernel::ops
