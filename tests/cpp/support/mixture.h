// A mixture of experts whose choices rounding cannot change, so that the oracle can judge it.
#pragma once

#include <cstdint>

#include "onekernel/graph.h"

namespace onekernel::testing {

struct MixtureShape {
  int layers = 2;
  std::int64_t hidden = 40;
  std::int64_t inner = 24;
  std::int64_t experts = 6;
  int chosen = 3;
  std::int64_t vocabulary = 50;
  // Every token chooses expert 1. Unless all are chosen, none chooses expert 0.
  bool is_skewed = true;
  // Before the experts of each layer, with sinks.
  bool has_attention = false;
  DType dtype = DType::bfloat16;
};

// A route waits for its router's matmul, but takes its scores from a table, by the token's id. Even layers
// have plain matrices. Odd ones have biases, and transposed matrices whose gates are interleaved. The outputs
// are kLogits and kNextToken.
Graph mixture_graph(const MixtureShape& shape = {});

}  // namespace onekernel::testing
