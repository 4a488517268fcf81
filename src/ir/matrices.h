// What a matrix, or a stack of them, is made of.
#pragma once

#include <vector>

#include "onekernel/graph.h"

namespace onekernel {

// In the order of their rows.
std::vector<Value> weights_of(const Graph& graph, Value matrix);

// That of all of them. Throws an InputError if they differ.
WeightFormat format_of(const Graph& graph, Value matrix);

}  // namespace onekernel
