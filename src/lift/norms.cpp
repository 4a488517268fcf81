#include "lift/norms.h"

#include <algorithm>
#include <functional>

#include "base/check.h"
#include "compiler/rewriter.h"
#include "ir/views.h"

namespace onekernel::lift {
namespace {

// The nodes of norms that feed nothing but matmuls, from their reductions to the matmuls' inputs.
std::vector<bool> norms_before_matmuls(const Graph& graph, const Uses& uses) {
  const auto is_cheap = [&](Value value) {
    return is_pointwise(graph[value]) || graph[value].as<prim::Reduce>();
  };
  std::vector<Value> anchor(graph.size(), -1);  // the last that each value depends on
  for (Value value = 0; value < graph.size(); ++value) {
    for (const Value input : graph[value].inputs) anchor[value] = std::max(anchor[value], anchor[input]);
    if (graph[value].type.per_token && !is_cheap(value) && !graph[value].as<prim::Input>())
      anchor[value] = value;
  }
  std::vector<bool> ends_in_matmuls(graph.size());
  for (Value value = graph.size() - 1; value >= 0; --value)
    ends_in_matmuls[value] =
        is_cheap(value) && graph[value].type.per_token && !uses.is_output[value] &&
        std::ranges::all_of(uses.users[value], [&](Value user) {
          return graph[user].as<prim::Matmul>() || (ends_in_matmuls[user] && anchor[user] == anchor[value]);
        });
  std::vector<bool> in_norm(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const auto only_feeds_reduce =
        uses.users[value].size() == 1 && graph[uses.users[value].front()].as<prim::Reduce>();
    in_norm[value] = ends_in_matmuls[value] &&
                     (graph[value].as<prim::Reduce>() || only_feeds_reduce ||
                      std::ranges::any_of(graph[value].inputs, [&](Value input) { return in_norm[input]; }));
  }
  return in_norm;
}

// Two norms of one residual have the same mean and variance, and a trace has them once. Shared, they would
// be stages of their own, while each matmul can take them along for nothing.
Graph with_own_norms(const Graph& graph) {
  Rewriter rewriter(graph);
  Graph& to = rewriter.graph();
  const std::vector<bool> in_norm = norms_before_matmuls(graph, rewriter.uses());
  std::map<std::pair<Value, Value>, Value> copies;  // by the matmul's input, then the value
  const std::function<Value(Value, Value)> copy = [&](Value root, Value old) {
    if (!in_norm[old]) return rewriter.copy_of(old);
    if (const auto known = copies.find({root, old}); known != copies.end()) return known->second;
    Node node = graph[old];
    for (Value& input : node.inputs) input = copy(root, input);
    return copies[{root, old}] = to.append(std::move(node));
  };
  return rewriter.run([&](Value old) -> std::optional<Value> {
    const Node& node = graph[old];
    if (!node.as<prim::Matmul>()) return std::nullopt;
    const Value input = copy(node.inputs[0], node.inputs[0]);
    return to.matmul(input, rewriter.copy_of(node.inputs[1]));
  });
}

// W (x + b) is W x + W b. In the prologue, a norm's bias would take registers for each token of a step.
Graph with_biases_multiplied(const Graph& graph, Weights& weights) {
  Rewriter rewriter(graph);
  Graph& to = rewriter.graph();
  const std::vector<bool> in_norm = norms_before_matmuls(graph, rewriter.uses());
  return rewriter.run([&](Value old) -> std::optional<Value> {
    const Node& node = graph[old];
    if (!node.as<prim::Matmul>() || !in_norm[node.inputs[0]]) return std::nullopt;
    Value input = node.inputs[0];
    while (graph[input].as<prim::Cast>()) input = graph[input].inputs[0];
    const Node& sum = graph[input];
    const auto* elementwise = sum.as<prim::Elementwise>();
    if (!elementwise || elementwise->math != Math::add) return std::nullopt;
    const Node& bias = graph[sum.inputs[1]];
    if (!bias.as<prim::Weight>() || bias.type.dims != sum.type.dims ||
        graph[sum.inputs[0]].type.dims != sum.type.dims)
      return std::nullopt;
    const std::string& matrix = graph[node.inputs[1]].as<prim::Weight>()->name;
    const std::string& vector = bias.as<prim::Weight>()->name;
    const std::string name = fmt::format("{}@{}", matrix, vector);
    weights.products[name] = {matrix, vector, bias.type.columns()};
    const Value unbiased = rewriter.copy_of(sum.inputs[0]);
    const Value product = to.matmul(unbiased, rewriter.copy_of(node.inputs[1]));
    return to.cast(to.apply(Math::add, product, to.weight(name, node.type.dims, DType::float32)),
                   node.type.dtype);
  });
}

}  // namespace

Graph with_norms_in_matmuls(const Graph& graph, Weights& weights) {
  return with_biases_multiplied(with_own_norms(graph), weights);
}

}  // namespace onekernel::lift
