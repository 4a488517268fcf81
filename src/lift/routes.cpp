#include "lift/routes.h"

#include <utility>

#include "ir/softmax.h"

namespace onekernel::lift {

// The same columns, from under casts and reshapes.
Value RouteWriter::plain(Value value) const {
  while (graph_[value].as<prim::Cast>() || graph_[value].as<prim::Reshape>()) value = graph_[value].inputs[0];
  return value;
}

const Node* RouteWriter::elementwise(Value value, Math math) const {
  const Node& node = graph_[plain(value)];
  const auto* primitive = node.as<prim::Elementwise>();
  return primitive && primitive->math == math ? &node : nullptr;
}

bool RouteWriter::is_sum_of(Value total, Value terms) const {
  const Node& node = graph_[plain(total)];
  if (node.type.columns() != 1) return false;
  if (plain(total) == plain(terms)) return true;
  const auto* reduce = node.as<prim::Reduce>();
  return reduce && reduce->reduction == Reduction::sum && plain(node.inputs[0]) == plain(terms);
}

// Of exponentials, without a shift that they all share and that a softmax therefore ignores.
std::optional<Value> RouteWriter::logits_of(Value odds) const {
  const Node* exponential = elementwise(odds, Math::exp);
  if (!exponential) return std::nullopt;
  const Node* shifted = elementwise(exponential->inputs[0], Math::subtract);
  return (shifted && graph_[shifted->inputs[1]].type.columns() == 1 ? shifted : exponential)->inputs[0];
}

std::optional<Value> RouteWriter::route_weighing(Value weights) const {
  const Node& node = graph_[plain(weights)];
  const auto* view = node.as<prim::View>();
  if (!view || !graph_[node.inputs[0]].as<prim::Route>()) return std::nullopt;
  // Only `weights` takes a view of a route's scores that is one row.
  return node.type.dims == Dims{view->offset} ? std::optional(node.inputs[0]) : std::nullopt;
}

// The logits are stored in float32, since rounding them would make ties.
Value RouteWriter::route_by(Value scores, std::int64_t k, bool with_softmax, bool normalise) {
  scores = graph_.cast(graph_.reshape(plain(scores), {graph_[scores].type.columns()}), DType::float32);
  if (with_softmax) scores = softmax(graph_, scores);
  return graph_.route(scores, static_cast<int>(k), normalise);
}

Value RouteWriter::choose(const Rows& scores, std::int64_t k) {
  const Value row = writer_.value_of(scores, {scores.size()});
  const Node* quotient = elementwise(row, Math::divide);
  const bool has_shares = quotient && is_sum_of(quotient->inputs[1], quotient->inputs[0]);
  const std::optional<Value> logits = has_shares ? logits_of(quotient->inputs[0]) : std::nullopt;
  return route_by(logits.value_or(row), k, logits.has_value(), false);
}

Rows RouteWriter::weights(Value route) {
  const std::int64_t k = graph_[route].type.dims[1];
  return writer_.whole(graph_.view(route, {k}, {1}, k));
}

Value RouteWriter::settle(Value route) {
  settled_.insert(route);
  const auto found = normalising_.find(route);
  return found == normalising_.end() ? route : found->second;
}

std::optional<Rows> RouteWriter::normalised(const Rows& dividend, const Rows& divisor) {
  if (!is_sum_of(divisor.value, dividend.value)) return std::nullopt;
  const std::optional<Value> logits = logits_of(dividend.value);
  const std::optional<Value> route = route_weighing(logits.value_or(dividend.value));
  // All of a token's experts must follow one route, or a tie could pair up the wrong ones.
  if (!route || settled_.contains(*route) || normalising_.contains(*route) ||
      graph_[*route].as<prim::Route>()->normalise)
    return std::nullopt;
  const Node old = graph_[*route];
  graph_.set_scope(old.scope);
  // A softmax over the largest logits is their shares of the softmax over all, divided by their sum.
  const Value replacement = route_by(old.inputs[0], old.type.dims[1], logits.has_value(), true);
  normalising_[*route] = replacement;
  return Rows{weights(replacement).value, dividend.columns};
}

std::optional<Rows> RouteWriter::combined(const Rows& a, const Rows& b, std::int64_t span) {
  const bool results_first = graph_[plain(a.value)].as<prim::Experts>() != nullptr;
  const auto& [results, shares] = results_first ? std::pair(a, b) : std::pair(b, a);
  const Value y = plain(results.value);
  const std::int64_t columns = a.size() / span;
  if (!graph_[y].as<prim::Experts>() || graph_[y].type.dims != Dims{span, columns} ||
      simplified(results.columns) != simplified({{{columns, 1}, {span, columns}}}) ||
      simplified(shares.columns) != simplified({{{columns, 0}, {span, 1}}}))
    return std::nullopt;
  if (const std::optional<Value> route = route_weighing(shares.value))
    return writer_.whole(graph_.combine(y, *route));

  // Weights that the model has scaled or otherwise changed.
  const Value factors = writer_.value_of({shares.value, dense({span})}, {span, 1});
  const Value weighted = graph_.cast(graph_.apply(Math::multiply, y, factors), graph_[y].type.dtype);
  const auto row = [&](std::int64_t choice) {
    return graph_.view(weighted, {columns}, {1}, choice * columns);
  };
  Value sum = row(0);
  for (std::int64_t choice = 1; choice < span; ++choice) sum = graph_.apply(Math::add, sum, row(choice));
  return writer_.whole(sum);
}

std::optional<Rows> RouteWriter::combined(const Rows& products, std::int64_t span) {
  const Node* product = elementwise(products.value, Math::multiply);
  const std::int64_t columns = products.size() / span;
  const Layout across{{{columns, 1}, {span, columns}}};
  if (!product || simplified(products.columns) != simplified(across)) return std::nullopt;
  Value results = product->inputs[0];
  Value shares = product->inputs[1];
  if (graph_[results].type.dims == Dims{span, 1}) std::swap(results, shares);
  if (graph_[results].type.dims != Dims{span, columns} || graph_[shares].type.dims != Dims{span, 1})
    return std::nullopt;
  return combined({results, across}, {shares, {{{columns, 0}, {span, 1}}}}, span);
}

}  // namespace onekernel::lift
