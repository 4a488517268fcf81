// Rewrites the norms that feed matmuls, so that they need no stages and few registers.
#pragma once

#include "lift/leaves.h"

namespace onekernel::lift {

// `weights` gains the products of matrices with the norms' vectors.
Graph with_norms_in_matmuls(const Graph& graph, Weights& weights);

}  // namespace onekernel::lift
