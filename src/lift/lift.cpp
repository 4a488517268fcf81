#include "lift/lift.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/util.h"
#include "compiler/rewriter.h"
#include "ir/views.h"
#include "lift/lifter.h"
#include "models/random_weights.h"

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

// W (x + b) is W x + W b. A norm's bias would take registers for each token in the matmul's prologue, and
// keep the norm's scale out of its epilogue.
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

// What needs no ids is ready when a step starts, so its stages go before the first matmul's.
Graph with_positions_first(const Graph& graph) {
  std::vector<bool> uses_ids(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const auto* input = graph[value].as<prim::Input>();
    uses_ids[value] = (input && input->field == TokenField::id) || graph[value].as<prim::Attention>() ||
                      std::ranges::any_of(graph[value].inputs, [&](Value each) { return uses_ids[each]; });
  }
  Rewriter rewriter(graph);
  bool moved = false;
  return rewriter.run([&](Value old) -> std::optional<Value> {
    if (!graph[old].as<prim::Matmul>() || std::exchange(moved, true)) return std::nullopt;
    for (Value value = old; value < graph.size(); ++value)
      if (rewriter.uses().live(value) && graph[value].type.per_token && !uses_ids[value])
        rewriter.copy_of(value);
    return std::nullopt;
  });
}

Graph without_dead_nodes(const Graph& graph) {
  return Rewriter(graph).run([](Value) { return std::optional<Value>{}; });
}

bool are_close(float a, float b) {
  constexpr float kRounding = 1e-6F;
  return a == b || std::abs(a - b) <= kRounding * (1 + std::abs(a)) || (std::isnan(a) && std::isnan(b));
}

}  // namespace

Outline outline(const Trace& trace) {
  const auto [whole, weights] = Lifter(trace, trace.dtype, true).run();
  const Graph graph = without_dead_nodes(whole);
  const std::string text = to_string(graph);
  Outline result;
  std::size_t begin = 0;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const std::size_t end = text.find('\n', begin);
    Outline::Entry entry{node.scope, text.substr(begin, end - begin), {}};
    begin = end + 1;
    if (const auto* constant = node.as<prim::Constant>()) entry.numbers = constant->values;
    if (const auto* weight = node.as<prim::Weight>(); weight && weights->entries.contains(weight->name)) {
      const Weights::Entry& source = weights->entries.at(weight->name);
      entry.numbers = source.values;
      entry.text += fmt::format(" from {}", source.layout.offset);
      for (const Axis& axis : source.layout.axes) entry.text += fmt::format(" by {}", axis.stride);
    }
    result.entries.push_back(std::move(entry));
  }
  return result;
}

void check_same(const Outline& a, const Outline& b) {
  const auto [left, right] = std::ranges::mismatch(a.entries, b.entries, [](const auto& x, const auto& y) {
    return x.text == y.text && std::ranges::equal(x.numbers, y.numbers, are_close);
  });
  require(left == a.entries.end() && right == b.entries.end(),
          "{} computes something else for the same tokens when the sequence is longer",
          left == a.entries.end() || left->scope.empty() ? "it" : left->scope);
}

Model lift(const Trace& trace, DType dtype) {
  const auto [graph, weights] = Lifter(trace, dtype, false).run();
  Model model{.graph = with_positions_first(with_biases_multiplied(with_own_norms(graph), *weights)),
              .weights = weights,
              .dtype = dtype,
              .vocab_size = graph[graph.outputs().at(kLogits)].type.columns(),
              .max_positions = trace.graph.arguments()[0].type.size()};
  if (trace.random_weights) weights->others = random_weights(graph);
  return model;
}

}  // namespace onekernel::lift
