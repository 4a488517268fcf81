// The verifier's checks of where things lie. Each throws an InternalError.
#pragma once

#include "plan/plan.h"

namespace onekernel {

// Each tensor has room of its own in the allocation, and only what can carry a mark is polled.
void verify_layout(const Plan& plan);

// Each worker's loads are the weights of its matmul tasks, in their order, and its shared memory fits. A
// task then finds its tiles at the head of the ring, so the feeder and the tasks cannot wait for each other.
// The workers' tasks and the tasks' stages must be known to exist.
void verify_ring(const Plan& plan);

}  // namespace onekernel
