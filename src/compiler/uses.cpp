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

}  // namespace onekernel
