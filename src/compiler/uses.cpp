#include "compiler/uses.h"

#include <algorithm>

namespace onekernel {

Uses::Uses(const Graph& graph) : users(graph.size()), is_output(graph.size()) {
  for (const auto& [name, value] : graph.outputs()) is_output[value] = true;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    std::ranges::reverse(users[value]);
    if (!live(value)) continue;
    for (const Value input : graph[value].inputs) users[input].push_back(value);
  }
}

int ranks_gathering(const Graph& graph, const Uses& uses, Value value) {
  const std::vector<Value>& users = uses.users[value];
  return !users.empty() && graph[users[0]].as<prim::AllGather>()
             ? static_cast<int>(graph[users[0]].type.dims[0])
             : 1;
}

}  // namespace onekernel
