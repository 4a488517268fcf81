#include <algorithm>

#include "compiler/rewriter.h"
#include "compiler/rewrites.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onekernel {
namespace {

bool is_all(const Node& node, float value) {
  const auto* constant = node.as<prim::Constant>();
  return constant && std::ranges::all_of(constant->values, [&](float each) { return each == value; });
}

// Whether operand `side` leaves the other one as it is.
bool is_neutral(Math math, int side, const Node& operand) {
  if (math == Math::multiply || (math == Math::divide && side == 1)) return is_all(operand, 1);
  if (math == Math::add || (math == Math::subtract && side == 1)) return is_all(operand, 0);
  return false;
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  Rewriter rewriter(graph);
  Graph& to = rewriter.graph();
  return rewriter.run([&](Value old) -> std::optional<Value> {
    const Node& node = graph[old];
    const auto* elementwise = node.as<prim::Elementwise>();
    if (!elementwise) return std::nullopt;
    const Value a = rewriter.copy_of(node.inputs.front());
    const Value b = rewriter.copy_of(node.inputs.back());
    const auto* left = to[a].as<prim::Constant>();
    const auto* right = to[b].as<prim::Constant>();
    if (left && right) {
      const IndexMap to_left = operand_map(graph, node, 0);
      const IndexMap to_right = operand_map(graph, node, arity(elementwise->math) - 1);
      prim::Constant folded;
      for (std::int64_t i = 0; i < node.type.columns(); ++i)
        folded.values.push_back(
            compute(elementwise->math, left->values[to_left(i)], right->values[to_right(i)]));
      return to.append({std::move(folded), {}, node.type, node.scope});
    }
    if (to[a].type == node.type && is_neutral(elementwise->math, 1, to[b])) return a;
    if (to[b].type == node.type && is_neutral(elementwise->math, 0, to[a])) return b;
    return std::nullopt;
  });
}

}  // namespace onekernel
