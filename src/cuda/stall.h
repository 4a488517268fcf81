#pragma once

#include <span>
#include <string>

#include "plan/plan.h"

namespace onekernel::cuda {

// Says which task never got its inputs, given the task at which each worker gave up. The others that were
// stuck come later in the plan, and were waiting for that one.
std::string describe_stall(const Plan& whole, std::span<const int> stuck_tasks);

}  // namespace onekernel::cuda
