#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/cpu/task_view.h"
#include "ops/route/route.h"

namespace onekernel::ops {

void Route::run(const cpu::TaskView& task) const {
  auto* scores = task.scratch().take<float>(experts);
  auto* order = task.scratch().take<int>(experts);
  auto* route = task.scratch().take<float>(2LL * chosen);
  const auto goes_first = [&](int a, int b) {
    if (std::isnan(scores[a]) != std::isnan(scores[b])) return std::isnan(scores[a]);
    return std::islessgreater(scores[a], scores[b]) ? scores[a] > scores[b] : a < b;
  };
  for (int token = task.team().member; token < task.tokens().width; token += task.team().members) {
    task.input(0, token, {0, experts}, scores);
    std::iota(order, order + experts, 0);
    std::partial_sort(order, order + chosen, order + experts, goes_first);
    float total = 0;
    for (int i = 0; i < chosen; ++i) total += scores[order[i]];
    for (int i = 0; i < chosen; ++i) {
      route[i] = static_cast<float>(order[i]);
      route[chosen + i] = normalises ? scores[order[i]] / total : scores[order[i]];
    }
    task.store(token, task.columns(), route);
  }
}

}  // namespace onekernel::ops
