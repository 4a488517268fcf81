#include <algorithm>
#include <map>

#include "base/check.h"
#include "compiler/compression.h"
#include "compiler/rewriter.h"
#include "ir/matrices.h"

namespace onekernel {
namespace {

// The input that is its matrix, or 0.
int matrix_input(const Node& node) { return node.as<prim::Matmul>() ? 1 : node.as<prim::Experts>() ? 2 : 0; }

// Whether each value reaches a route's scores, or the logits, with no matmul in between.
std::vector<bool> find_spared(const Graph& graph, bool spares_head) {
  std::vector<bool> spared(graph.size());
  if (spares_head && graph.outputs().contains(kLogits)) spared[graph.outputs().at(kLogits)] = true;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    const Node& node = graph[value];
    if (node.as<prim::Route>() || (spared[value] && matrix_input(node) == 0))
      for (const Value input : node.inputs) spared[input] = true;
  }
  return spared;
}

}  // namespace

Graph compress(const Graph& graph, const Compression& compression) {
  const Coding coding = compression.format.coding;
  if (coding == Coding::plain) return graph;
  Rewriter rewriter(graph);
  const std::vector<bool> spared = find_spared(graph, !compression.includes_head);
  std::map<Value, bool> takes_format;
  std::vector<DType> dtypes;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (matrix_input(node) == 0 || !rewriter.uses().live(value)) continue;
    dtypes.push_back(node.type.dtype);
    const Value matrix = node.inputs[matrix_input(node)];
    const bool suits = is_scaled(coding) ? !spared[value] && node.type.dims.back() >= kTileRows
                                         : node.type.dtype == DType::bfloat16;
    const bool is_plain = format_of(graph, matrix) == WeightFormat{};
    for (const Value weight : weights_of(graph, matrix))
      takes_format.try_emplace(weight, true).first->second &= suits && is_plain;
  }
  if (coding == Coding::lossless && !dtypes.empty())
    require(std::ranges::count(dtypes, DType::bfloat16) > 0,
            "quantization lossless is for bfloat16, and the model computes in {}: change the dtype, or leave "
            "it out",
            name_of(dtypes.front()));

  return rewriter.run([&](Value old) -> std::optional<Value> {
    if (!takes_format[old]) return std::nullopt;
    const Node& node = graph[old];
    return rewriter.graph().weight(node.as<prim::Weight>()->name, node.type.dims, node.type.dtype,
                                   compression.format);
  });
}

}  // namespace onekernel
