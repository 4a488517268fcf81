// The verifier. It shares no logic with the compiler, and trusts only the tasks' regions.
#pragma once

#include "plan/plan.h"

namespace onekernel {

// Shows that each read follows the writes that it needs, that no memory is reused early, and that no wait
// can cycle, the ring's included. Otherwise throws an InternalError that names the tasks at fault.
void verify(const Plan& plan);

}  // namespace onekernel
