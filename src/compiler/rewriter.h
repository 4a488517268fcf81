// Copies a graph's live nodes in order, and lets a rule replace each.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/uses.h"
#include "onekernel/graph.h"

namespace onekernel {

class Rewriter {
 public:
  // Given a value of the old graph, returns one of the new graph to stand for it, or nothing to copy it.
  using Rule = std::function<std::optional<Value>(Value)>;

  explicit Rewriter(const Graph& from) : from_(from), uses_(from), copies_(from.size(), kNotCopied) {}

  // Hands over the new graph, so it runs once.
  Graph run(const Rule& rule);

  // What stands for an old value in the new graph. A value that has not been reached yet is copied now.
  Value copy_of(Value old);
  Graph& graph() { return to_; }
  [[nodiscard]] const Uses& uses() const { return uses_; }

 private:
  static constexpr Value kNotCopied = -1;

  const Graph& from_;
  Uses uses_;
  Graph to_;
  std::vector<Value> copies_;
};

}  // namespace onekernel
