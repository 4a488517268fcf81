#pragma once

#include "onekernel/graph.h"

namespace onekernel {

// Over the last axis. Both front ends spell a router's this way, and so reach the same stages.
inline Value softmax(Graph& graph, Value logits) {
  const Value top = graph.reduce(Reduction::max, logits);
  const Value odds = graph.apply(Math::exp, graph.apply(Math::subtract, logits, top));
  return graph.apply(Math::divide, odds, graph.reduce(Reduction::sum, odds));
}

}  // namespace onekernel
