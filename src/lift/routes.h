// Writes a router's choice into a step graph, and finds what a route and `combine` can do by themselves.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "lift/rows.h"

namespace onekernel::lift {

class RouteWriter {
 public:
  explicit RouteWriter(RowWriter& writer) : writer_(writer), graph_(writer.graph()) {}

  // The route to the k largest scores.
  Value choose(const Rows& scores, std::int64_t k);
  // The scores that it has chosen.
  Rows weights(Value route);
  // What experts follow for a route: the one that normalises its weights, if there is one by now.
  Value settle(Value route);

  // A quotient, if that is a route's weights over their sum, or their softmax.
  std::optional<Rows> normalised(const Rows& dividend, const Rows& divisor);
  // The sums of runs of `span` products, if each run is a column of a token's experts times their weights.
  std::optional<Rows> combined(const Rows& a, const Rows& b, std::int64_t span);
  std::optional<Rows> combined(const Rows& products, std::int64_t span);

 private:
  [[nodiscard]] Value plain(Value value) const;
  [[nodiscard]] const Node* elementwise(Value value, Math math) const;
  [[nodiscard]] bool is_sum_of(Value total, Value terms) const;
  [[nodiscard]] std::optional<Value> logits_of(Value odds) const;
  [[nodiscard]] std::optional<Value> route_weighing(Value weights) const;
  Value route_by(Value scores, std::int64_t k, bool with_softmax, bool normalise);

  RowWriter& writer_;
  Graph& graph_;
  std::map<Value, Value> normalising_;
  std::set<Value> settled_;
};

}  // namespace onekernel::lift
