// Generates a plan's kernel. The source only names sizes, spells out formulas and dispatches: the rest is in
// device/ and ops/*/gpu.cuh. It holds no text from the graph, so no name can become code.
#pragma once

#include <string>

#include "plan/plan.h"

namespace onekernel::cuda {

inline constexpr const char* kKernelName = "onekernel_main";

// The step kernel, or with kBatchWidth rows the batch kernel.
std::string generate_source(const Plan& plan, int rows = kMaxWidth);
// That of its wide plan, which must have stages.
std::string generate_wide_source(const Plan& plan);

}  // namespace onekernel::cuda
