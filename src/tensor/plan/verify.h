#pragma once

#include "tensor/plan/plan.h"

namespace onekernel::tensor {

// Shows from the regions alone that every legal order of the tasks does what the stages do in order, and that
// no wait can cycle. It shares no logic with the compiler. Throws an InternalError that names the task.
void verify(const Plan& plan);

}  // namespace onekernel::tensor
