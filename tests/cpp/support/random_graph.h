#pragma once

#include <cstdint>

#include "onekernel/graph.h"

namespace onekernel::testing {

// A random graph's tables have a row for each position below this.
constexpr int kRandomGraphPositions = 96;

struct GraphOptions {
  // Matmul and attention are 16-bit, and head sizes are multiples of 4 up to 128.
  bool for_gpu = false;
  // The graph has up to this many patterns, such as a norm, a gated pair or a slice.
  int most_patterns = 10;
};

// With SeededWeights, values stay near 1 and small errors stay small.
Graph random_graph(std::uint64_t seed, const GraphOptions& options = {});

}  // namespace onekernel::testing
