// The naive evaluation of a tensor graph, node by node, over memory like a caller's.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <vector>

#include "tensor/ir/graph.h"

namespace onekernel::testing {

// The bytes of each argument, from its first element to its last.
struct Memory {
  std::vector<std::vector<std::byte>> arguments;

  std::vector<void*> addresses();
};

// Every element, gaps and outputs too, is a whole number from -4 to 4 that its type holds. Sums of products
// of those are exact in any order.
Memory random_memory(const tensor::Graph& graph, std::uint64_t seed);

// What a call must leave. Throws std::out_of_range for a bad index or an integer division by zero.
Memory after_call(const tensor::Graph& graph, Memory memory);

// Whether all elements are equal, or both NaN.
::testing::AssertionResult same_elements(const tensor::Graph& graph, const Memory& got, const Memory& want);

}  // namespace onekernel::testing
