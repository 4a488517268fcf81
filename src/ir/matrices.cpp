#include "ir/matrices.h"

#include <algorithm>
#include <iterator>

#include "base/check.h"

namespace onekernel {

std::vector<Value> weights_of(const Graph& graph, Value matrix) {
  if (graph[matrix].as<prim::Weight>()) return {matrix};
  std::vector<Value> weights;
  for (const Value part : graph[matrix].inputs)
    std::ranges::copy(weights_of(graph, part), std::back_inserter(weights));
  return weights;
}

WeightFormat format_of(const Graph& graph, Value matrix) {
  const std::vector<Value> weights = weights_of(graph, matrix);
  const prim::Weight& first = *graph[weights.front()].as<prim::Weight>();
  for (const Value value : weights) {
    const prim::Weight& weight = *graph[value].as<prim::Weight>();
    require(weight.format == first.format, "{} and {} are joined into one matrix, but their formats differ",
            first.name, weight.name);
  }
  return first.format;
}

}  // namespace onekernel
