// Integers that depend on the ids, and what is looked up by them. A step computes in floats, so each integer
// has a range that shows it to be exact.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/check.h"
#include "lift/lifter.h"

namespace onekernel::lift {
namespace {

using tensor::Element;
using tensor::Function;

constexpr std::int64_t kLargestExact = std::int64_t{1} << 24;
// A lookup by a computed index reads its whole table in every step.
constexpr std::int64_t kMostRowsToSearch = 1 << 14;

Range hull(Range a, Range b) { return {std::min(a.least, b.least), std::max(a.most, b.most)}; }

std::optional<Range> range_after(Function function, Range a, Range b) {
  if (function == Function::add) return Range{a.least + b.least, a.most + b.most};
  if (function == Function::subtract) return Range{a.least - b.most, a.most - b.least};
  if (function == Function::select || function == Function::minimum || function == Function::maximum)
    return hull(a, b);
  if (function != Function::multiply) return std::nullopt;
  const auto [least, most] =
      std::minmax({a.least * b.least, a.least * b.most, a.most * b.least, a.most * b.most});
  return Range{least, most};
}

}  // namespace

Range Lifter::range_of(Value value) {
  if (const auto known = ranges_.find(value); known != ranges_.end()) return known->second;
  const Part base = fixed_.under_views({value, dense(graph_[value].type.dims)});
  const std::vector<float> values = fixed_.evaluate({base.value, compacted(base.layout)});
  const auto [least, most] = std::ranges::minmax(values);
  return {least, most};
}

void Lifter::check_exact(Value value) {
  const tensor::Node& node = graph_[value];
  const Element element = node.type.element;
  if (is_float(element)) return;
  const auto* apply = node.as<tensor::prim::Apply>();
  std::optional<Range> range;
  if (element == Element::boolean) {
    // Sums of booleans would have to be cut back to 1.
    const auto* reduce = node.as<tensor::prim::Reduce>();
    const bool sums =
        (apply && (apply->function == Function::add || apply->function == Function::subtract)) ||
        (reduce && reduce->reduction == Function::add);
    if (!sums) range = Range{0, 1};
  } else if (node.as<tensor::prim::Input>()) {
    range = Range{0, static_cast<double>(graph_[trace_.logits].type.dims.back() - 1)};
  } else if (apply && node.inputs.size() > 1) {
    const Range a = range_of(node.inputs.end()[-2]);
    range = range_after(apply->function, a, range_of(node.inputs.back()));
  } else if (!apply && !node.as<tensor::prim::Reduce>() && !node.as<tensor::prim::Concat>()) {
    if (ranges_.contains(node.inputs[0]) || !lifted_.contains(node.inputs[0]))
      range = range_of(node.inputs[0]);
  }
  const Range exact = size_of(element) >= 4 ? Range{-kLargestExact, kLargestExact} : Range{0, 1};
  if (!range || range->least < exact.least || range->most > exact.most)
    fail<InputError>(
        "computes integers from the tokens in a way that a step cannot, as hashing, rounding and an argmax "
        "do");
  ranges_[value] = *range;
}

// Flags times a triangle of ones. Attention without scores gives their mean, and in its epilogue that is
// still float32, so the count is the nearest integer to its product with the number of tokens.
PerToken Lifter::running_count(Value value) {
  const tensor::Node& node = graph_[value];
  Value flags = node.inputs[0];
  while (graph_[flags].as<tensor::prim::Reshape>() || graph_[flags].as<tensor::prim::Cast>())
    flags = graph_[flags].inputs[0];
  require(graph_[flags].type.element == Element::boolean && node.type.size() == length_,
          "mixes tokens other than by attention: it multiplies the sequence by a matrix");
  const Value ones = fixed_.graph().cast(node.inputs[1], Element::float32);
  const Value bias = fixed_.graph().apply(Function::log, {ones});
  const Mask mask = find_mask(fixed_, {bias, ones, {}, 1, length_, length_});
  require(mask.window == 0 && mask.slopes.empty(),
          "mixes tokens other than by attention: it counts some of them");

  constexpr std::int64_t kHeadSize = 4;
  constexpr float kRounder = 1 << 23;  // floats from here on are integers
  const auto repeated = [&](const Rows& one) { return writer_.pick(one, {{{kHeadSize, 0}}}); };
  const auto plus = [&](const Rows& x, float number) {
    return writer_.apply(Math::add, {x, writer_.number(number, kHeadSize)}, DType::float32);
  };
  Graph& graph = writer_.graph();
  const Value head = graph.cast(writer_.value_of(repeated(lifted_.at(flags).rows), {1, kHeadSize}), dtype_);
  const Rows mean = writer_.whole(graph.attention(head, head, head, 0));
  const Rows tokens = plus(repeated(writer_.whole(writer_.field(TokenField::position))), 1);
  const Rows count =
      plus(plus(writer_.apply(Math::multiply, {mean, tokens}, DType::float32), kRounder), -kRounder);
  ranges_[value] = {0, static_cast<double>(length_)};
  return {writer_.pick(count, {}), 1};
}

PerToken Lifter::gather(const tensor::Node& node) {
  const Value table = node.inputs[0];
  const Value index = node.inputs[1];
  const std::int64_t rows = graph_[table].type.dims[0];
  const std::int64_t columns = node.type.size() / graph_[index].type.size();
  if (node.inputs.size() == 2 && !lifted_.contains(index)) {
    const std::vector<float> indices = fixed_.evaluate({index, dense(graph_[index].type.dims)});
    const auto [least, most] = std::ranges::minmax(indices);
    std::optional<Layout> layout = layout_listing(indices);
    require(layout || lifted_.at(table).pitch < columns,
            "mixes tokens other than by attention: it reorders them");
    if (!layout || rows > kLargestExact || least < 0 || most >= static_cast<float>(rows))
      fail<InputError>("picks activations by a list of indices that has no regular pattern");
    layout->offset *= columns;
    for (Axis& axis : layout->axes) axis.stride *= columns;
    return view(lifted_.at(table), joined(*layout, dense({columns})));
  }
  const bool one_a_token = !lifted_.contains(table) && graph_[index].type.size() == length_;
  if (one_a_token && !is_float(node.type.element))
    if (const Range range = range_of(table); range.least == range.most)
      return {writer_.number(static_cast<float>(range.least), columns), columns};
  require(one_a_token && node.inputs.size() == 2 && is_float(node.type.element),
          "looks something up by indices that it computes from the tokens, other than one row of a table");
  return {look_up(table, index), columns};
}

Rows Lifter::look_up(Value table, Value index) {
  const std::int64_t rows = graph_[table].type.dims[0];
  const std::int64_t columns = graph_[table].type.size() / rows;
  Graph& graph = writer_.graph();
  const Value id = writer_.field(TokenField::id);
  if (lifted_.contains(index) && lifted_.at(index).rows.value == id)
    return writer_.whole(graph.gather(leaves_.matrix({table, dense({rows, columns})}, rows), id));

  while (graph_[index].as<tensor::prim::Reshape>()) index = graph_[index].inputs[0];
  const tensor::Node& node = graph_[index];
  if (const auto* apply = node.as<tensor::prim::Apply>(); apply && apply->function == Function::select) {
    const Rows condition = writer_.pick(operand(node.inputs[0], 1), {{{columns, 0}}});
    const Rows taken = look_up(table, node.inputs[1]);
    return writer_.select(condition, taken, look_up(table, node.inputs[2]), dtype_);
  }
  const Range range = range_of(index);
  require(range.least >= 0 && range.most < static_cast<double>(rows),
          "may look up row {} of a table that has {}", range.least < 0 ? range.least : range.most, rows);
  if (range.least == range.most)
    return leaves_.rows({table, {{{columns, 1}}, static_cast<std::int64_t>(range.least) * columns}}, 0);

  require(rows <= kMostRowsToSearch,
          "looks up a table of {} rows by an index that it computes from the tokens", rows);
  std::vector<float> numbers(rows);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const Rows wanted = writer_.pick(operand(index, 1), {{{rows, 0}}});
  const Rows chosen = writer_.apply(Math::equal, {wanted, writer_.whole(graph.constant(numbers))}, dtype_);
  const Value matrix = leaves_.matrix({table, {{{columns, 1}, {rows, columns}}}}, columns);
  return writer_.whole(graph.matmul(writer_.value_of(chosen, {rows}), matrix));
}

}  // namespace onekernel::lift
