#pragma once

#include "plan/plan.h"

namespace onekernel {

// The tasks, events, workers and tensors of all ranks, as those of one plan that is only fit to be checked.
// Each rank's follow those of the one before, except that they take turns at the stages.
Plan join_ranks(const Plan& plan);

}  // namespace onekernel
