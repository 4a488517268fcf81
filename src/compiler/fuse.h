// Graph to program: a stage for each stored value, with everything between two stored values folded into
// prologues and epilogues. Stages that compute the same thing share one body.
#pragma once

#include "onekernel/graph.h"
#include "ops/program.h"

namespace onekernel {

Program fuse(const Graph& graph);

}  // namespace onekernel
