#include "compiler/choose_cuts.h"

#include <optional>
#include <set>

#include "base/util.h"
#include "compiler/uses.h"
#include "ir/views.h"
#include "ops/matmul/matmul.h"

namespace onekernel {
namespace {

bool has_epilogue(const Node& node) {
  return node.as<prim::Matmul>() || node.as<prim::Attention>() || node.as<prim::Experts>();
}

// For each value, the last anchor that it depends on. It can only be in that one's epilogue.
std::vector<Value> last_anchors(const Graph& graph) {
  std::vector<Value> last(graph.size(), kNoAnchor);
  for (Value value = 0; value < graph.size(); ++value) {
    for (const Value input : graph[value].inputs) last[value] = std::max(last[value], last[input]);
    if (has_epilogue(graph[value])) last[value] = value;
  }
  return last;
}

// Whether an arm takes each choice's part of `columns` to that choice's results, and all in the same way. A
// part must be whole tiles, so that no epilogue keeps a GPU from taking the stage.
bool keeps_choices_apart(const Type& results, const IndexMap& arm, std::int64_t columns) {
  const std::int64_t choices = results.dims[0];
  const std::int64_t rows = results.dims[1];
  if (arm.chain.empty() && columns == results.columns()) return true;
  if (columns % (choices * kTileRows) != 0) return false;
  const std::int64_t each = columns / choices;
  for (std::int64_t column = 0; column < each; ++column) {
    const std::int64_t row = arm(column);
    if (row >= rows) return false;
    for (std::int64_t choice = 1; choice < choices; ++choice)
      if (arm(choice * each + column) != choice * rows + row) return false;
  }
  return true;
}

// Whether the anchor can give `columns` output columns the results that `arms` name. A matmul can reorder
// its rows to bring them together, but must not read a row twice.
bool can_serve(const Node& anchor, const std::vector<IndexMap>& arms, std::int64_t columns) {
  if (anchor.as<prim::Attention>())
    return arms == std::vector{IndexMap{}} && columns == anchor.type.columns();
  const auto suits = [&](const IndexMap& arm) {
    return !anchor.as<prim::Experts>() || keeps_choices_apart(anchor.type, arm, columns);
  };
  return count_of(arms) * columns <= anchor.type.columns() && std::ranges::all_of(arms, suits);
}

Value epilogue_end(const Graph& graph, const Uses& uses, const std::vector<Value>& last_anchor,
                   Value anchor) {
  // The values taken in so far, each with the maps from its columns to the anchor's.
  std::map<Value, std::vector<IndexMap>> arms{{anchor, {IndexMap{}}}};
  std::set<Value> next(uses.users[anchor].begin(), uses.users[anchor].end());
  int open_uses = uses.count(anchor);
  Value end = anchor;
  while (!next.empty()) {
    const Value value = next.extract(next.begin()).value();
    const Node& node = graph[value];
    if (!is_pointwise(node) || last_anchor[value] != anchor) break;
    // A team's members do not know beforehand which columns they would send.
    if (!graph[anchor].as<prim::Matmul>() && ranks_gathering(graph, uses, value) > 1) break;
    std::vector<IndexMap> own;
    for (int i = 0; i < count_of(node.inputs); ++i) {
      const auto inside = arms.find(node.inputs[i]);
      if (inside == arms.end()) continue;
      --open_uses;
      for (const IndexMap& arm : inside->second) intern(own, operand_map(graph, node, i).followed_by(arm));
    }
    if (count_of(own) > ops::Matmul::kMaxArms) break;
    if (open_uses == 0 && can_serve(graph[anchor], own, node.type.columns())) end = value;
    arms[value] = std::move(own);
    open_uses += uses.count(value);
    next.insert(uses.users[value].begin(), uses.users[value].end());
  }
  return end;
}

// Where the sum over the rows that some experts have stored first has another use than to go on. Any later
// stage that took it in would read all those rows in each of its tasks.
std::optional<Value> combined(const Graph& graph, const Uses& uses, Value stored) {
  if (uses.users[stored].size() < 2) return std::nullopt;
  Value end = uses.users[stored].front();
  while (uses.count(end) == 1 && !uses.is_output[end] && graph[uses.users[end][0]].as<prim::Elementwise>())
    end = uses.users[end][0];
  if (!graph[end].as<prim::Elementwise>()) return std::nullopt;
  const bool is_sent =
      uses.count(end) == 1 && !uses.is_output[end] && ranks_gathering(graph, uses, uses.users[end][0]) > 1;
  return is_sent ? uses.users[end][0] : end;
}

// Whether storing a value beats computing it in several stages.
bool worth_storing(const Graph& graph, const Node& node) {
  if (!node.type.per_token) return false;
  if (node.as<prim::Reduce>()) return true;
  const auto is_leaf = [&](Value input) {
    return !graph[input].type.per_token || graph[input].as<prim::Input>();
  };
  return node.as<prim::Gather>() ||
         (node.as<prim::Elementwise>() && !std::ranges::all_of(node.inputs, is_leaf));
}

}  // namespace

Cuts choose_cuts(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<Value> last_anchor = last_anchors(graph);
  Cuts cuts;
  for (Value value = 0; value < graph.size(); ++value) {
    if (!uses.live(value) || !has_epilogue(graph[value])) continue;
    const Value end = epilogue_end(graph, uses, last_anchor, value);
    cuts[end] = value;
    if (!graph[value].as<prim::Experts>() || graph[value].type.dims[0] == 1) continue;
    // After another anchor, it is in that one's epilogue.
    if (const std::optional<Value> sum = combined(graph, uses, end); sum && last_anchor[*sum] == value)
      cuts[*sum] = kNoAnchor;
  }

  // From the outputs back: the stage in which each value is computed, named by the value that it stores.
  constexpr Value kSeveral = -1;
  std::vector<Value> home(graph.size(), kSeveral);
  for (Value value = graph.size() - 1; value >= 0; --value) {
    if (!uses.live(value)) continue;
    const std::vector<Value>& users = uses.users[value];
    if (!users.empty() &&
        std::ranges::all_of(users, [&](Value user) { return home[user] == home[users[0]]; }))
      home[value] = home[users[0]];
    if (uses.is_output[value] || graph[value].as<prim::Argmax>() || graph[value].as<prim::Route>() ||
        graph[value].as<prim::Permute>() || ranks_gathering(graph, uses, value) > 1 ||
        (home[value] == kSeveral && worth_storing(graph, graph[value])))
      cuts.emplace(value, kNoAnchor);
    if (cuts.contains(value)) home[value] = value;
  }
  return cuts;
}

}  // namespace onekernel
