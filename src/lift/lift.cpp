#include "lift/lift.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "compiler/rewriter.h"
#include "lift/lifter.h"
#include "lift/norms.h"
#include "models/random_weights.h"

namespace onekernel::lift {
namespace {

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
  Model model{.graph = with_positions_first(with_norms_in_matmuls(graph, *weights)),
              .weights = weights,
              .dtype = dtype,
              .vocab_size = graph[graph.outputs().at(kLogits)].type.columns(),
              .max_positions = trace.graph.arguments()[0].type.size()};
  if (trace.random_weights) weights->others = random_weights(graph);
  return model;
}

}  // namespace onekernel::lift
