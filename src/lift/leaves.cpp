#include "lift/leaves.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"

namespace onekernel::lift {
namespace {

// Two roundings, such as dividing the position and not the frequency, make this much of a difference.
constexpr float kRounding = 3e-7F;
// Evaluated at once. Larger batches take more memory, and each is planned anew.
constexpr std::int64_t kBatchElements = std::int64_t{1} << 24;

Part at_positions(const Part& part, std::int64_t step, std::int64_t count) {
  return {part.value, joined({{{count, step}}}, part.layout)};
}

}  // namespace

std::vector<float> Weights::multiply(const Product& product, std::int64_t first, std::int64_t count) const {
  const std::int64_t depth = product.depth;
  const std::int64_t batch = ceil_div(std::int64_t{1} << 16, depth);  // rows that stay in the core's cache
  std::vector<float> vector(depth);
  read(product.vector, 0, DType::float32, std::as_writable_bytes(std::span(vector)));
  std::vector<float> rows;
  std::vector<float> sums;
  for (std::int64_t row = 0; row < count; ++row) {
    if (row % batch == 0) {
      rows.resize(std::min(batch, count - row) * depth);
      read(product.matrix, (first + row) * depth, DType::float32, std::as_writable_bytes(std::span(rows)));
    }
    sums.push_back(std::transform_reduce(vector.begin(), vector.end(), &rows[row % batch * depth], 0.0F));
  }
  return sums;
}

void Weights::read(const std::string& name, std::int64_t first, DType dtype, std::span<std::byte> out) const {
  const std::int64_t count = std::ssize(out) / size_of(dtype);
  if (const auto product = products.find(name); product != products.end())
    return convert(multiply(product->second, first, count).data(), DType::float32, out.data(), dtype, count);
  const auto found = entries.find(name);
  if (found == entries.end()) {
    require(others != nullptr, "the model has no weight {}", name);
    return others->read(name, first, dtype, out);
  }
  const auto& [argument, layout, values] = found->second;
  ensure(first >= 0 && first + count <= (argument < 0 ? std::ssize(values) : layout.size()),
         "{} elements from {} on are not within {}", count, first, name);
  if (argument < 0) return convert(values.data() + first, DType::float32, out.data(), dtype, count);
  copy(argument, layout, first, dtype, out);
}

// Whole rows are one read. What is left at either end is part of a row, which may be an expert's matrix.
void Weights::copy(int argument, const Layout& layout, std::int64_t first, DType dtype,
                   std::span<std::byte> out) const {
  const std::int64_t columns = layout.size() / layout.axes[0].size;
  while (!out.empty()) {
    const std::int64_t left = std::ssize(out) / size_of(dtype);
    const bool has_rows = first % columns == 0 && left >= columns;
    const std::int64_t count = has_rows ? left - left % columns : std::min(left, columns - first % columns);
    Layout part{layout.axes, layout.offset + first / columns * layout.axes[0].stride};
    if (has_rows) {
      part.axes[0].size = count / columns;
      reader_(argument, part, element_of(dtype), out.first(count * size_of(dtype)));
    } else {
      part.axes.erase(part.axes.begin());
      copy(argument, part, first % columns, dtype, out.first(count * size_of(dtype)));
    }
    first += count;
    out = out.subspan(count * size_of(dtype));
  }
}

Leaves::Leaves(const Trace& trace, Fixed& fixed, RowWriter& writer, DType dtype, bool outline)
    : trace_(trace),
      fixed_(fixed),
      writer_(writer),
      dtype_(dtype),
      outline_(outline),
      length_(trace.graph.arguments()[0].type.size()),
      positions_(outline ? std::min(length_, kOutlineTokens) : length_),
      weights_(std::make_shared<Weights>(trace.read)) {}

Rows Leaves::rows(Value value, std::int64_t pitch) {
  const std::int64_t size = fixed_.graph()[value].type.size();
  return rows({value, {{{size / length_ / pitch, length_ * pitch}, {pitch, 1}}}}, pitch);
}

Rows Leaves::rows(const Part& part, std::int64_t step) {
  Part base = part;
  const Part under = fixed_.under_views(at_positions(part, step, length_));
  if (const auto halves = split(under.layout, part.layout.size()); halves && halves->outer.axes.size() == 1) {
    base = {under.value, {halves->inner.axes, halves->outer.offset}};
    step = halves->outer.axes[0].stride;
  }
  const std::pair key{Part{base.value, compacted(base.layout)}, step};
  auto known = rows_.find(key);
  if (known == rows_.end()) known = rows_.emplace(key, new_rows(key.first, step)).first;
  return writer_.pick(known->second, spread(base.layout));
}

Rows Leaves::new_rows(const Part& part, std::int64_t step) {
  const tensor::Node node = fixed_.graph()[part.value];
  const std::int64_t columns = part.layout.size();
  const bool learned = fixed_.uses_parameters(part.value);
  const bool moves = fixed_.may_vary(at_positions(part, step, length_));
  if (!learned && !moves) return constant(fixed_.evaluate(part));
  if (!moves || !outline_) {
    if (const auto found = learned ? std::nullopt : multiple_of_position(part, step)) return *found;
    if (const auto found = arithmetic(part, step)) return *found;
  }
  if (moves) {
    const Value table = weight(at_positions(part, step, positions_), {positions_, columns},
                               learned ? dtype_ : DType::float32);
    return writer_.whole(writer_.graph().gather(table, writer_.field(TokenField::position)));
  }
  const bool as_others = node.as<tensor::prim::Input>() && node.type.element == element_of(trace_.dtype);
  return writer_.whole(weight(part, {columns}, as_others ? dtype_ : DType::float32));
}

std::optional<Rows> Leaves::arithmetic(const Part& part, std::int64_t step) {
  using tensor::Function;
  const tensor::Node node = fixed_.graph()[part.value];
  const auto* apply = node.as<tensor::prim::Apply>();
  // A table is cheaper than anything longer than a scaled sine, or a weight plus one.
  constexpr std::array kCheap = {Function::add, Function::multiply, Function::sin, Function::cos};
  if (!apply || !is_float(node.type.element) || std::ranges::count(kCheap, apply->function) == 0 ||
      (node.inputs.size() == 2 && !fixed_.only_number(node.inputs[0]) && !fixed_.only_number(node.inputs[1])))
    return std::nullopt;
  std::vector<Rows> operands;
  operands.reserve(node.inputs.size());
  for (const Value input : node.inputs) operands.push_back(rows({input, part.layout}, step));
  writer_.graph().set_scope(node.scope);
  return writer_.apply(apply->function, operands);
}

// RoPE's angles are such, however they are spelled. Every position is checked.
std::optional<Rows> Leaves::multiple_of_position(const Part& part, std::int64_t step) {
  const std::int64_t columns = part.layout.size();
  std::vector<float> factors = fixed_.evaluate({part.value, {part.layout.axes, part.layout.offset + step}});
  // A few come first, since most other functions fail there.
  for (std::int64_t first = 0, count = 0; first < length_; first += count) {
    count = std::min(length_ - first, first == 0 ? kOutlineTokens : ceil_div(kBatchElements, columns));
    Part batch = at_positions(part, step, count);
    batch.layout.offset += first * step;
    const std::vector<float> values = fixed_.evaluate(batch);
    for (std::int64_t row = 0; row < count; ++row)
      for (std::int64_t column = 0; column < columns; ++column) {
        const float product = static_cast<float>(first + row) * factors[column];
        if (!(std::abs(values[row * columns + column] - product) <= kRounding * std::abs(product)))
          return std::nullopt;
      }
  }
  const Rows position{writer_.field(TokenField::position), simplified({{{columns, 0}}})};
  return writer_.apply(Math::multiply, {position, constant(std::move(factors))});
}

Rows Leaves::constant(std::vector<float> values) {
  if (std::ranges::count(values, values[0]) == std::ssize(values))
    return writer_.number(values[0], std::ssize(values));
  return writer_.whole(writer_.graph().constant(std::move(values)));
}

Value Leaves::matrix(const Part& part, std::int64_t rows) {
  return weight(part, {rows, part.layout.size() / rows}, dtype_);
}

Value Leaves::matrices(const Part& part, std::int64_t count, std::int64_t rows) {
  return weight(part, {count, rows, part.layout.size() / count / rows}, dtype_);
}

Value Leaves::weight(const Part& part, const Dims& dims, DType dtype) {
  Part base = fixed_.under_views(part);
  base.layout = simplified(base.layout);
  const auto [known, is_new] = known_weights_.try_emplace({base, dims, dtype});
  if (!is_new) return known->second;

  const auto* input = fixed_.graph()[base.value].as<tensor::prim::Input>();
  std::string name = input ? trace_.arguments[input->argument].name : "computed";
  if (const int uses = ++uses_of_names_[name]; uses > 1) name += fmt::format("#{}", uses);
  known->second = writer_.graph().weight(name, dims, dtype);
  if (!fixed_.can_evaluate(base.value)) return known->second;

  const std::optional<Halves> halves = split(base.layout, base.layout.size() / dims[0]);
  const bool forwards =
      std::ranges::all_of(base.layout.axes, [](const Axis& axis) { return axis.stride >= 0; });
  Weights::Entry& entry = weights_->entries[name];
  if (input && halves && halves->outer.axes.size() == 1 && forwards) {
    entry = {input->argument, joined(halves->outer, halves->inner), {}};
    return known->second;
  }
  if (outline_ && dims.size() == 2 && halves && halves->outer.axes.size() == 1) {
    base.layout = joined(halves->outer, halves->inner);
    base.layout.axes[0].size = std::min(dims[0], kOutlineTokens);
  }
  entry.values = fixed_.evaluate(base);
  return known->second;
}

Rows Leaves::table(std::vector<float> values, std::int64_t columns, const std::string& name) {
  weights_->entries[name].values = std::move(values);
  const Value table = writer_.graph().weight(name, {positions_, columns}, dtype_);
  return writer_.whole(writer_.graph().gather(table, writer_.field(TokenField::position)));
}

}  // namespace onekernel::lift
