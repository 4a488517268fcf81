// Rewrites from graph to graph. Each keeps the outputs' values, up to rounding.
#pragma once

#include "onekernel/graph.h"

namespace onekernel {

// Computes what depends on constants alone, and drops products with one and sums with zero.
Graph fold_constants(const Graph& graph);

// Gives experts a copy of the norm that they share with their router. Else it would be stored, and the route
// would wait for two more stages.
Graph copy_norms(const Graph& graph);

// Joins the matrices of matmuls that share an input, so that one stage reads it once.
Graph merge_matmuls(const Graph& graph);

// Moves a factor that is one number a token from a matmul's input to its result. A norm's scale then
// waits in the epilogue, and the product need not wait for the norm's sum. Not in float16, whose range an
// unscaled input can exceed. Past a permutation too, which would need a stage before it for that sum.
Graph hoist_scales(const Graph& graph);

}  // namespace onekernel
