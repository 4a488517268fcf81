#include "lift/rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/check.h"
#include "base/util.h"
#include "ir/math.h"

namespace onekernel::lift {
namespace {

using tensor::Function;

std::optional<Math> same_math(Function function) {
  // The bits are those of booleans, which are 0 or 1.
  if (function == Function::bit_and) return Math::minimum;
  if (function == Function::bit_or) return Math::maximum;
  for (std::size_t i = 0; i < kMathFunctions; ++i)
    if (name_of(static_cast<Math>(i)) == name_of(function)) return static_cast<Math>(i);
  return std::nullopt;
}

// Aligned layouts, without the axes that all of them repeat.
struct Shared {
  std::vector<Layout> layouts;
  Layout result;  // from a dense value over the axes that are left
};

Shared without_repeats(std::vector<Layout> layouts) {
  Layout any{layouts[0].axes};
  for (int i = count_of(any.axes) - 1; i >= 0; --i) {
    const bool repeats = std::ranges::all_of(layouts, [&](const Layout& l) { return l.axes[i].stride == 0; });
    any.axes[i].stride = repeats ? 0 : 1;
    if (repeats)
      for (Layout& layout : layouts) layout.axes.erase(layout.axes.begin() + i);
  }
  return {std::move(layouts), spread(any)};
}

// The fewest dims with which each of the aligned layouts broadcasts.
std::vector<Dims> broadcast_dims(const std::vector<Layout>& layouts) {
  std::vector<Dims> dims(layouts.size());
  for (int axis = 0; axis < count_of(layouts[0].axes); ++axis) {
    const bool joins = axis > 0 && std::ranges::all_of(layouts, [&](const Layout& layout) {
                         return (layout.axes[axis].stride == 0) == (layout.axes[axis - 1].stride == 0);
                       });
    for (int i = 0; i < count_of(layouts); ++i) {
      if (!joins) dims[i].push_back(1);
      if (layouts[i].axes[axis].stride != 0) dims[i].back() *= layouts[i].axes[axis].size;
    }
  }
  for (Dims& own : dims) {
    if (own.empty()) own.push_back(1);
    while (own.size() > 1 && own.front() == 1) own.erase(own.begin());
  }
  return dims;
}

}  // namespace

Value RowWriter::field(TokenField field) {
  const auto [known, is_new] = fields_.try_emplace(field);
  if (is_new) known->second = graph_.input(field);
  return known->second;
}

Rows RowWriter::whole(Value value) const {
  return {value, simplified(dense({graph_[value].type.columns()}))};
}

Rows RowWriter::number(float value, std::int64_t columns) {
  return {graph_.scalar(value), simplified({{{columns, 0}}})};
}

std::optional<float> RowWriter::number_in(const Rows& rows) const {
  const auto* constant = graph_[rows.value].as<prim::Constant>();
  if (constant == nullptr || constant->values.size() != 1) return std::nullopt;
  return constant->values[0];
}

Value RowWriter::value_of(const Rows& rows, const Dims& dims) {
  const Layout layout = simplified(rows.columns);
  const auto [known, is_new] = values_.try_emplace({rows.value, layout, dims});
  if (!is_new) return known->second;
  const Value ordered = layout == whole(rows.value).columns
                            ? rows.value
                            : graph_.view(rows.value, layout.dims(), layout.strides(), layout.offset);
  return known->second = graph_.reshape(ordered, dims);
}

Rows RowWriter::pick(const Rows& rows, const Layout& layout) {
  if (const std::optional<Layout> columns = composed(rows.columns, layout))
    return {rows.value, simplified(*columns)};
  return {flat(rows).value, simplified(layout)};
}

std::pair<Value, Halves> RowWriter::halves(const Rows& rows, std::int64_t inner) {
  if (std::optional<Halves> cut = split(rows.columns, inner)) return {rows.value, std::move(*cut)};
  ensure(rows.size() % inner == 0, "{} columns are not rows of {}", rows.size(), inner);
  Halves cut;
  cut.outer.axes = {{rows.size() / inner, inner}};
  cut.inner = dense({inner});
  return {flat(rows).value, cut};
}

Rows RowWriter::with(Math math, const Rows& x, float value, std::optional<DType> dtype) {
  return apply(math, {x, number(value, x.size())}, dtype);
}

std::optional<Rows> RowWriter::shortcut(Math math, const Rows& a, const Rows& b, std::optional<DType> dtype) {
  const std::optional<float> left = number_in(a);
  const std::optional<float> right = number_in(b);
  if (left && right) return number(compute(math, *left, *right), a.size());
  const bool commutes = math == Math::add || math == Math::multiply || math == Math::maximum ||
                        math == Math::minimum || math == Math::equal;
  if (commutes && (left || (!graph_[a.value].type.per_token && graph_[b.value].type.per_token)))
    return apply(math, {b, a}, dtype);
  if (math == Math::divide && left == 1.0F && graph_[b.value].as<prim::Elementwise>() &&
      graph_[b.value].as<prim::Elementwise>()->math == Math::sqrt)
    return apply(Math::rsqrt, {{graph_[b.value].inputs[0], b.columns}}, dtype);
  if (!right) return std::nullopt;
  if (math == Math::divide && std::isnormal(1 / *right)) return with(Math::multiply, a, 1 / *right, dtype);
  if (math == Math::keep) return *right == 0 ? b : a;
  if (*right == 0 ? math == Math::add || math == Math::subtract : *right == 1 && math == Math::multiply)
    return a;
  // Indexing wraps negative ids round, and there are none.
  if (math == Math::less && *right <= 0 && graph_[a.value].as<prim::Input>()) return number(0, a.size());
  return std::nullopt;
}

Rows RowWriter::apply(Math math, const std::vector<Rows>& operands, std::optional<DType> dtype) {
  if (std::optional<Rows> result = shortcut(math, operands.front(), operands.back(), dtype)) return *result;
  std::vector<Layout> layouts(operands.size());
  std::ranges::transform(operands, layouts.begin(), &Rows::columns);
  const std::optional<std::vector<Layout>> alike = aligned(layouts);
  if (!alike) return apply(math, {flat(operands.front()), operands.back()}, dtype);
  const Shared shared = without_repeats(*alike);
  const std::vector<Dims> dims = broadcast_dims(shared.layouts);
  std::vector<Value> values;
  values.reserve(operands.size());
  for (int i = 0; i < count_of(operands); ++i)
    values.push_back(number_in(operands[i])
                         ? operands[i].value
                         : value_of({operands[i].value, compacted(shared.layouts[i])}, dims[i]));
  Value value = arity(math) == 1 ? graph_.apply(math, values[0]) : graph_.apply(math, values[0], values[1]);
  if (dtype && graph_[value].type.per_token && graph_[value].type.dtype != *dtype) {
    Node node = graph_[value];
    node.type.dtype = *dtype;
    value = graph_.append(std::move(node));
  }
  return {value, shared.result};
}

std::optional<Rows> RowWriter::power(const Rows& x, float exponent, std::optional<DType> dtype) {
  constexpr float kLargest = 8;
  if (exponent == 0.5F) return apply(Math::sqrt, {x}, dtype);
  if (exponent == -0.5F) return apply(Math::rsqrt, {x}, dtype);
  if (exponent != std::round(exponent))
    return apply(Math::exp, {with(Math::multiply, apply(Math::log, {x}, DType::float32), exponent)}, dtype);
  if (std::abs(exponent) > kLargest) return std::nullopt;
  Rows product = number(1, x.size());
  for (int left = std::abs(static_cast<int>(exponent)); left > 0; --left)
    product = apply(Math::multiply, {product, x}, dtype);
  return exponent < 0 ? apply(Math::divide, {number(1, x.size()), product}, dtype) : product;
}

std::optional<Rows> RowWriter::apply(Function function, const std::vector<Rows>& operands,
                                     std::optional<DType> dtype) {
  if (const std::optional<Math> math = same_math(function)) return apply(*math, operands, dtype);
  const Rows& a = operands.front();
  const Rows& b = operands.back();
  constexpr DType kWide = DType::float32;
  switch (function) {
    case Function::abs:
      return apply(Math::maximum, {a, apply(Math::negate, {a})}, dtype);
    case Function::exp2:
      return apply(Math::exp, {with(Math::multiply, a, std::numbers::ln2_v<float>, kWide)}, dtype);
    case Function::expm1:
      return with(Math::subtract, apply(Math::exp, {a}, kWide), 1, dtype);
    case Function::log1p:
      return apply(Math::log, {with(Math::add, a, 1, kWide)}, dtype);
    case Function::erfc:
      return apply(Math::subtract, {number(1, a.size()), apply(Math::erf, {a}, kWide)}, dtype);
    case Function::not_equal:
    case Function::bit_xor:
      return with(Math::equal, apply(Math::equal, operands), 0);
    case Function::less_equal: {
      const Rows less = apply(Math::less, operands);
      return apply(Math::maximum, {less, apply(Math::equal, operands)});
    }
    case Function::power: {
      const std::optional<float> exponent = number_in(b);
      return exponent ? power(a, *exponent, dtype) : std::nullopt;
    }
    case Function::select:
      return select(a, operands[1], b, dtype);
    default:
      return std::nullopt;
  }
}

Rows RowWriter::select(const Rows& condition, const Rows& a, const Rows& b, std::optional<DType> dtype) {
  const Rows taken = apply(Math::keep, {a, condition}, dtype);
  return apply(Math::add, {taken, apply(Math::keep, {b, with(Math::equal, condition, 0)}, dtype)}, dtype);
}

Rows RowWriter::cast(const Rows& rows, DType dtype) { return {graph_.cast(rows.value, dtype), rows.columns}; }

Rows RowWriter::concat(const std::vector<Rows>& parts, std::int64_t outer) {
  std::vector<std::pair<Value, Halves>> cuts;
  std::vector<Layout> starts;
  starts.reserve(parts.size());
  for (const Rows& part : parts)
    starts.push_back(cuts.emplace_back(halves(part, part.size() / outer)).second.outer);
  // Heads that share their keys still do so after RoPE.
  const std::optional<std::vector<Layout>> alike = aligned(starts);
  const Shared shared = alike ? without_repeats(*alike) : Shared{starts, dense({outer})};
  std::vector<Value> values;
  for (int i = 0; i < count_of(parts); ++i) {
    const auto& [value, cut] = cuts[i];
    values.push_back(value_of({value, joined(shared.layouts[i], cut.inner)},
                              {shared.layouts[i].size(), cut.inner.size()}));
  }
  const Value value = graph_.concat(values, 1);
  const std::int64_t run = graph_[value].type.dims[1];
  Layout runs = shared.result;
  for (Axis& axis : runs.axes) axis.stride *= run;
  return {value, simplified(joined(runs, dense({run})))};
}

Rows RowWriter::reduce(Reduction reduction, const Rows& rows, std::int64_t span) {
  const auto [value, cut] = halves(rows, span);
  const Layout starts = compacted(cut.outer);
  const Dims dims = starts.size() == 1 ? Dims{span} : Dims{starts.size(), span};
  return {graph_.reduce(reduction, value_of({value, joined(starts, cut.inner)}, dims)), spread(cut.outer)};
}

}  // namespace onekernel::lift
