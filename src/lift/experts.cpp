#include "lift/experts.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"

namespace onekernel::lift {
namespace {

using tensor::Function;

void require_expert(bool condition) {
  require(condition, "uses a top k's indices other than to look up each expert's matrices and biases");
}

void require_no_scatter(const tensor::Node& node) {
  require(!node.as<tensor::prim::Scatter>(),
          "marks its top k among all experts or groups, but only a plain top k of scores can route");
}

}  // namespace

ExpertReader::ExpertReader(const Trace& trace, Fixed& fixed, RowWriter& writer, Leaves& leaves,
                           RouteWriter& routes)
    : graph_(trace.graph),
      fixed_(fixed),
      writer_(writer),
      leaves_(leaves),
      routes_(routes),
      length_(trace.graph.arguments()[0].type.size()) {}

void ExpertReader::begin(Value indices, const PerToken& scores) {
  const tensor::Node& node = graph_[indices];
  const std::int64_t k = node.type.dims.back();
  require(node.type.size() == length_ * k,
          "takes a top k within groups, but only a plain top k of scores can route");
  writer_.graph().set_scope(node.scope + ".route");
  chosen_[indices] = {Chosen::Kind::indices,
                      routes_.choose(scores.rows, k),
                      {{{length_, 1, Along::token}, {k, 1, Along::key}}}};
}

PerToken ExpertReader::weights(Value indices) {
  const Rows rows = routes_.weights(chosen_.at(indices).route);
  return {rows, rows.size()};
}

std::int64_t ExpertReader::experts_of(const Chosen& chosen) const {
  const Graph& graph = writer_.graph();
  return graph[graph[chosen.route].inputs[0]].type.columns();
}

void ExpertReader::follow(Value value) {
  const tensor::Node& node = graph_[value];
  require_no_scatter(node);
  const Chosen result = node.as<tensor::prim::Gather>() ? looked_up(node) : computed(node);
  require_expert(is_float(node.type.element) == (result.kind == Chosen::Kind::rows));
  chosen_[value] = result;
}

// Other integers are refused only where they are used, since indexing computes some that it never takes.
ExpertReader::Chosen ExpertReader::computed(const tensor::Node& node) {
  const auto* apply = node.as<tensor::prim::Apply>();
  const Value source = node.inputs[apply && apply->function == Function::select ? 2 : 0];
  if (!holds(source) || chosen_.at(source).kind == Chosen::Kind::other_integers) return {};
  Chosen result = chosen_.at(source);
  if (node.as<tensor::prim::Reshape>()) return result;
  if (node.as<tensor::prim::Cast>())
    return is_float(node.type.element) || size_of(node.type.element) >= 4 ? result : Chosen{};
  if (node.as<tensor::prim::View>()) {
    const std::optional<Layout> layout = composed(result.layout, layout_of(graph_, node));
    if (!layout) return {};
    result.layout = *layout;
    return result;
  }
  if (!apply || result.kind != Chosen::Kind::indices) return {};

  // Wrapping negative indices round changes none, and neither does clamping them to the experts.
  const tensor::Node& test = apply->function == Function::select ? graph_[node.inputs[0]] : node;
  const auto* comparison = test.as<tensor::prim::Apply>();
  if (!comparison || test.inputs[0] != source || fixed_.uses_ids(test.inputs.back())) return {};
  const float bound = fixed_.only_number(test.inputs.back()).value_or(NAN);
  const auto last = static_cast<float>(experts_of(result) - 1);
  const bool keeps_all =
      (apply->function == Function::select && comparison->function == Function::less && bound <= 0) ||
      (apply->function == Function::maximum && bound <= 0) ||
      (apply->function == Function::minimum && bound >= last);
  return keeps_all ? result : Chosen{};
}

ExpertReader::Chosen ExpertReader::looked_up(const tensor::Node& node) const {
  const Value table = node.inputs[0];
  require_expert(node.inputs.size() == 2 && !holds(table) &&
                 chosen_.at(node.inputs[1]).kind == Chosen::Kind::indices);
  const Chosen& indices = chosen_.at(node.inputs[1]);
  const tensor::Type& type = graph_[table].type;
  require(type.dims[0] == experts_of(indices), "has scores for {} experts, but weights for {}",
          experts_of(indices), type.dims[0]);
  return {Chosen::Kind::rows, indices.route, joined(indices.layout, dense({type.size() / type.dims[0]})),
          table};
}

// Of the whole table. In `order`, the chosen rows must go by token, then by choice, and then by column.
Part ExpertReader::part_of(const Chosen& chosen, const Layout& order) const {
  const std::int64_t k = writer_.graph()[chosen.route].type.dims[1];
  const std::int64_t experts = experts_of(chosen);
  const std::optional<Layout> seen = composed(chosen.layout, order);
  const std::optional<Halves> halves = seen ? split(*seen, seen->size() / length_ / k) : std::nullopt;
  const Layout choices = simplified({{{length_, 1, Along::token}, {k, 1, Along::key}}});
  const auto is_column = [](const Axis& axis) { return axis.along == Along::column; };
  if (chosen.kind != Chosen::Kind::rows || !halves || halves->outer.axes != choices.axes ||
      !std::ranges::all_of(halves->inner.axes, is_column))
    fail<InputError>("does not run all of a token's experts alike");
  const Layout starts{{{experts, graph_[chosen.table].type.size() / experts}}, halves->outer.offset};
  return {chosen.table, joined(starts, halves->inner)};
}

PerToken ExpertReader::end(Value value, const PerToken& x) {
  const tensor::Node& node = graph_[value];
  require_no_scatter(node);
  require(!node.as<tensor::prim::Gather>(),
          "chooses its experts by one score and weighs them by another, as a correction bias does");
  if (node.as<tensor::prim::Matmul>()) return product(node, x);
  const auto* apply = node.as<tensor::prim::Apply>();
  require_expert(apply && apply->function == Function::add && is_float(node.type.element));
  return biased(node, x);
}

// The matrices may be on either side, and a token's may be joined into one.
PerToken ExpertReader::product(const tensor::Node& node, const PerToken& x) {
  const bool matrices_first = holds(node.inputs[0]);
  const Value matrices = node.inputs[matrices_first ? 0 : 1];
  const Chosen& chosen = chosen_.at(matrices);
  const Dims& dims = graph_[matrices].type.dims;
  Graph& graph = writer_.graph();
  const std::int64_t k = graph[chosen.route].type.dims[1];
  const std::int64_t depth = graph_[node.inputs[0]].type.dims.back();
  const std::int64_t count = x.rows.size() / depth;
  require_expert(node.type.dims.end()[matrices_first ? -1 : -2] == 1 && x.pitch == x.rows.size() &&
                 x.pitch % depth == 0 && (count == 1 || count == k) && node.type.size() % (length_ * k) == 0);
  const std::int64_t outputs = node.type.size() / length_ / k;
  const Part part = part_of(chosen, matrices_first ? dense(dims) : transposed(dims));
  const Value stack = leaves_.matrices(part, experts_of(chosen), outputs);

  const std::optional<Halves> rows = split(x.rows.columns, depth);
  const bool is_shared = count == 1 || (rows && compacted(rows->outer).size() == 1);
  const Value input = is_shared ? writer_.value_of(writer_.pick(x.rows, dense({depth})), {depth})
                                : writer_.value_of(x.rows, {k, depth});
  graph.set_scope(graph[stack].as<onekernel::prim::Weight>()->name);
  return {writer_.whole(graph.experts(input, routes_.settle(chosen.route), stack)), k * outputs};
}

PerToken ExpertReader::biased(const tensor::Node& node, const PerToken& x) {
  const Chosen& chosen = chosen_.at(node.inputs[holds(node.inputs[0]) ? 0 : 1]);
  Graph& graph = writer_.graph();
  Value results = x.rows.value;
  while (graph[results].as<onekernel::prim::Cast>()) results = graph[results].inputs[0];
  const Node plain = graph[results];
  require_expert(plain.as<onekernel::prim::Experts>() && plain.inputs.size() == 3 &&
                 plain.inputs[1] == routes_.settle(chosen.route) && x.pitch == x.rows.size() &&
                 simplified(x.rows.columns) == writer_.whole(results).columns);
  const Value biases = leaves_.matrix(part_of(chosen, dense(node.type.dims)), experts_of(chosen));
  graph.set_scope(plain.scope);
  return {writer_.whole(graph.experts(plain.inputs[0], plain.inputs[1], plain.inputs[2], biases)), x.pitch};
}

}  // namespace onekernel::lift
