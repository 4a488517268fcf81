#pragma once

#include <vector>

#include "onekernel/graph.h"

namespace onekernel {

// Who needs each value. Nodes that no output depends on are dead, and use nothing.
struct Uses {
  std::vector<std::vector<Value>> users;  // in order, and twice if a node takes the value twice
  std::vector<bool> is_output;

  explicit Uses(const Graph& graph);

  [[nodiscard]] int count(Value value) const {
    return static_cast<int>(users[value].size()) + (is_output[value] ? 1 : 0);
  }
  [[nodiscard]] bool live(Value value) const { return count(value) > 0; }
};

// The ranks that gather a value, or 1.
int ranks_gathering(const Graph& graph, const Uses& uses, Value value);

}  // namespace onekernel
