// Attention needs about as long to fetch its pages as a small matmul takes in all. A member that has no task
// in the matmul before it does that meanwhile. The first members of each team have all of a short context, so
// `tile` makes room for them there, and `schedule` keeps them free. If the matmul after attention leaves
// room, it keeps the one that merges out of that too.
#pragma once

#include <vector>

#include "compiler/tuning.h"
#include "plan/plan.h"

namespace onekernel {

// For each stage, the attention whose first members should stay out of it, or -1. Those are the stages from
// the matmul before it to the one after it.
std::vector<int> attention_neighbours(const Plan& plan, const Tuning& tuning);

}  // namespace onekernel
