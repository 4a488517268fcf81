#pragma once

#include "plan/plan.h"

namespace onekernel {

// Throws an InternalError unless each routed task reads a route that stays among its matrix's experts and
// names none twice, its team's shares cover them, and its feeder has been told of that very route. The plan's
// references and teams must be sound.
void verify_routes(const Plan& plan);

}  // namespace onekernel
