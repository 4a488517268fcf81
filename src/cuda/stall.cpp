#include "cuda/stall.h"

#include "base/check.h"
#include "base/util.h"
#include "device/arguments.h"

namespace onekernel::cuda {

std::string describe_stall(const Plan& whole, std::span<const int> stuck_tasks) {
  const auto earliest = std::ranges::min_element(stuck_tasks);
  const std::ptrdiff_t worker = earliest - stuck_tasks.begin();
  if (*earliest == device::kBetweenSteps)
    return whole.target.ranks > 1
               ? "the ranks waited for each other between steps, so one may have failed or ended"
               : "the workers waited for each other at the end of a step";
  int task = *earliest;
  int model = 0;
  for (; task >= count_of(whole.model(model).tasks); ++model) task -= count_of(whole.model(model).tasks);
  const Plan& plan = whole.model(model);
  std::string awaited;
  for (const Region& read : plan.tasks[task].reads)
    if (!read.earlier_steps)
      awaited += fmt::format("{}columns {}-{} of {}", awaited.empty() ? "" : " or ", read.columns.begin,
                             read.columns.end, plan.program.tensors[read.tensor].name);
  return fmt::format("{}{} on worker {} waited for {}", model > 0 ? "a draft's " : "",
                     describe_task(plan, task), worker, awaited.empty() ? "its weights" : awaited);
}

}  // namespace onekernel::cuda
