#include <algorithm>
#include <map>
#include <set>

#include "compiler/rewriter.h"
#include "compiler/rewrites.h"
#include "ir/views.h"

namespace onekernel {
namespace {

// `root`, and the pointwise nodes and reductions that serve nothing else.
std::set<Value> nodes_under(const Graph& graph, const Uses& uses, Value root) {
  std::set<Value> own;
  for (std::set<Value, std::greater<>> next{root}; !next.empty();) {
    const Value value = next.extract(next.begin()).value();
    const Node& node = graph[value];
    if (uses.is_output[value] || !node.type.per_token || !(is_pointwise(node) || node.as<prim::Reduce>()))
      continue;
    if (value != root &&
        !std::ranges::all_of(uses.users[value], [&](Value user) { return own.contains(user); }))
      continue;
    own.insert(value);
    next.insert(node.inputs.begin(), node.inputs.end());
  }
  return own;
}

}  // namespace

Graph copy_norms(const Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](Value old) -> std::optional<Value> {
    if (!graph[old].as<prim::Experts>() || rewriter.uses().count(graph[old].inputs[0]) == 1)
      return std::nullopt;
    std::set<Value> nodes = nodes_under(graph, rewriter.uses(), graph[old].inputs[0]);
    if (std::ranges::none_of(nodes, [&](Value value) { return graph[value].as<prim::Reduce>() != nullptr; }))
      return std::nullopt;
    nodes.insert(old);
    std::map<Value, Value> copies;
    for (const Value value : nodes) {
      Node node = graph[value];
      for (Value& input : node.inputs)
        input = copies.contains(input) ? copies[input] : rewriter.copy_of(input);
      copies[value] = rewriter.graph().append(std::move(node));
    }
    return copies[old];
  });
}

}  // namespace onekernel
