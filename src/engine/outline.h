// A plan as JSON, from which python/onekernel/page draws it.
#pragma once

#include <string>

#include "plan/plan.h"

namespace onekernel {

// The stages, tasks, events and workers, without those of drafts. Bytes are those of bytes_per_step() at
// `position`.
std::string outline(const Plan& plan, std::int64_t position);

}  // namespace onekernel
