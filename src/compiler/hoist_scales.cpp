#include "compiler/rewriter.h"
#include "compiler/rewrites.h"

namespace onekernel {
namespace {

struct Factor {
  Math math;  // multiply or divide
  Value value;
};

bool is_one_number_a_token(const Type& type) { return type.per_token && type.columns() == 1; }

// The product waits for a mean anyway, and a GPU has no registers to carry a second sum through it.
bool is_centred(const Graph& graph, const Node& node) {
  const auto* elementwise = node.as<prim::Elementwise>();
  return elementwise && elementwise->math == Math::subtract &&
         is_one_number_a_token(graph[node.inputs[1]].type);
}

// A norm's scale is a few nodes from its matmul. Looking no further also bounds the recursion.
constexpr int kDeepest = 16;

// Returns `old` in the new graph, less the factors that this appends to `factors`.
Value peel(const Graph& graph, Rewriter& rewriter, Value old, std::vector<Factor>& factors, int depth = 0) {
  const Node& node = graph[old];
  const std::size_t known = factors.size();
  if (depth == kDeepest || rewriter.uses().count(old) != 1 || !node.type.per_token)
    return rewriter.copy_of(old);
  if (node.as<prim::Cast>()) {
    const Value rest = peel(graph, rewriter, node.inputs[0], factors, depth + 1);
    return factors.size() > known ? rest : rewriter.copy_of(old);
  }
  const auto* elementwise = node.as<prim::Elementwise>();
  if (!elementwise || (elementwise->math != Math::multiply && elementwise->math != Math::divide))
    return rewriter.copy_of(old);

  const Math math = elementwise->math;
  for (int side = 1; side >= (math == Math::multiply ? 0 : 1); --side) {
    const Type& other = graph[node.inputs[1 - side]].type;
    if (is_one_number_a_token(graph[node.inputs[side]].type) && other.per_token &&
        other.dims == node.type.dims && !is_centred(graph, graph[node.inputs[1 - side]])) {
      factors.push_back({math, rewriter.copy_of(node.inputs[side])});
      return peel(graph, rewriter, node.inputs[1 - side], factors, depth + 1);
    }
  }
  const Value a = peel(graph, rewriter, node.inputs[0], factors, depth + 1);
  const Value b = math == Math::multiply ? peel(graph, rewriter, node.inputs[1], factors, depth + 1)
                                         : rewriter.copy_of(node.inputs[1]);
  if (factors.size() == known) return rewriter.copy_of(old);
  // The product may come to be stored, and without its scale it can be too large for its old dtype.
  return rewriter.graph().apply(math, rewriter.graph().cast(a, DType::float32), b);
}

// Past the nodes of one kind.
template <class Past>
Graph hoist(const Graph& graph) {
  Rewriter rewriter(graph);
  Graph& to = rewriter.graph();
  return rewriter.run([&](Value old) -> std::optional<Value> {
    const Node& node = graph[old];
    constexpr bool kIsMatmul = std::is_same_v<Past, prim::Matmul>;
    if (!node.as<Past>() || (kIsMatmul && node.type.dtype == DType::float16)) return std::nullopt;
    std::vector<Factor> factors;
    const Value input = peel(graph, rewriter, node.inputs[0], factors);
    if (factors.empty()) return std::nullopt;
    const Value weight = rewriter.copy_of(node.inputs[1]);
    Value result = kIsMatmul ? to.matmul(input, weight) : to.permute(to.cast(input, DType::float32), weight);
    for (const Factor& factor : factors) result = to.apply(factor.math, result, factor.value);
    return to.cast(result, node.type.dtype);
  });
}

}  // namespace

Graph hoist_scales(const Graph& graph) { return hoist<prim::Matmul>(hoist<prim::Permute>(graph)); }

}  // namespace onekernel
