// A decoder's graph and its parts, for tests that should not depend on checkpoints.
#pragma once

#include <cstdint>

#include "onekernel/graph.h"

namespace onekernel::testing {

// These work over the last axis.
Value mean(Graph& graph, Value x);
Value rms_norm(Graph& graph, Value x, Value gain, float epsilon);
Value rotate(Graph& graph, Value x);

struct DecoderShape {
  int layers = 2;
  std::int64_t hidden = 72;
  std::int64_t heads = 6;
  std::int64_t kv_heads = 2;
  std::int64_t head_size = 12;
  std::int64_t intermediate = 100;
  std::int64_t vocabulary = 601;
  std::int64_t window = 0;
  bool head_norm = false;
  bool tied = true;
  DType dtype = DType::bfloat16;
};

// RMS norms, rotary attention and a gated MLP. The outputs are kLogits and kNextToken.
Graph decoder_graph(const DecoderShape& shape = {});

}  // namespace onekernel::testing
