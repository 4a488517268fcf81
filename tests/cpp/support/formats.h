// Weights that are not plain.
#pragma once

#include <vector>

#include "onekernel/graph.h"
#include "support/random.h"

namespace onekernel::testing {

// Any codes but NaN, with scales that `dtype` holds and that keep the weights within about `bound`.
CodedRows random_codes(Random& random, WeightFormat format, DType dtype, std::int64_t rows,
                       std::int64_t columns, float bound);

// What format.h says that they stand for.
std::vector<float> dequantised(const CodedRows& codes, WeightFormat format, DType dtype,
                               std::int64_t columns);

// The same graph, in which the matmuls of each input and all experts have a random format.
Graph with_formats(const Graph& graph, std::uint64_t seed);

struct TwinShape {
  WeightFormat format;
  DType dtype = DType::bfloat16;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
};

// For each shape, a matmul and its plain twin. The output "gap" is zero only if they have had the same bits
// at every position so far. The logits are the results of the first kind.
Graph twins_graph(const std::vector<TwinShape>& shapes);

// All that the device code tells apart, or for the emulator some of each.
std::vector<TwinShape> twin_shapes(bool wants_all);

}  // namespace onekernel::testing
