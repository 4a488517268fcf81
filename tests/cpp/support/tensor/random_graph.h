#pragma once

#include <cstdint>

#include "tensor/ir/graph.h"

namespace onekernel::testing {

// A seeded graph over every primitive, with odd sizes, strided arguments and assigned inputs. Over
// random_memory, its indices are in range, its sums are exact in any order, and its functions are those that
// every device rounds correctly. So a back end must give the oracle's very elements. Its
// custom operators are those of custom.h.
tensor::Graph random_tensor_graph(std::uint64_t seed);

}  // namespace onekernel::testing
