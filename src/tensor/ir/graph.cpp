// The graph's arguments, and the primitives that compute.
#include "tensor/ir/graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "base/util.h"
#include "tensor/ir/operands.h"

namespace onekernel::tensor {
namespace {

// Far more than any memory, since a view may repeat elements, and far enough from overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

void check_strides(const Type& type, const Dims& strides, std::string_view what) {
  bool fit = strides.size() == type.dims.size();
  for (int axis = 0; fit && axis < type.rank(); ++axis)
    fit = strides[axis] >= 0 && strides[axis] <= kMaxElements / std::max<std::int64_t>(type.dims[axis], 1);
  require(fit, "{}: {} cannot have the strides {}", what, to_string(type), strides);
}

// Tasks that wrote one address as two elements would race.
void check_writable(const Type& type, const Dims& strides, std::string_view what) {
  if (type.size() == 0) return;
  std::vector<int> axes(type.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](int axis) { return strides[axis]; });
  std::int64_t last = 0;
  for (const int axis : axes) {
    require(type.dims[axis] == 1 || strides[axis] > last,
            "{}: elements of {} may share memory, with the strides {}", what, to_string(type), strides);
    last += (type.dims[axis] - 1) * strides[axis];
  }
}

void check_index(const Type& type, std::string_view what) {
  require(!is_float(type.element) && type.element != Element::boolean, "{}: {} cannot be an index", what,
          to_string(type));
}

// `rest`, with the elements of `part` at every `step` along an axis, from its first place to its last.
Value interleaved(Graph& graph, Value part, Value rest, int axis, std::int64_t step) {
  Dims dims = graph[part].type.dims;
  Dims repeats = dims;
  repeats.insert(repeats.begin() + axis + 1, 1);
  part = graph.reshape(part, repeats);
  repeats[axis + 1] = step;
  dims[axis] *= step;
  const std::int64_t size = graph[rest].type.dims[axis];
  part = graph.slice(graph.reshape(graph.expand(part, repeats), dims), axis, 0, size);

  Dims line(dims.size(), 1);
  line[axis] = size;
  const Value places = graph.reshape(graph.iota(size), line);
  const Value gap = graph.apply(Function::remainder, {places, graph.constant(step, {Element::int64, {}})});
  return graph.apply(Function::select, {graph.cast(gap, Element::boolean), rest, part});
}

}  // namespace

std::int64_t product(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies{});
}

Dims dense_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (int axis = count_of(dims) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

void check_dims(const Type& type, std::string_view what) {
  std::int64_t size = 1;
  for (const std::int64_t dim : type.dims) {
    require(dim >= 0 && dim <= kMaxElements / size, "{}: the sizes {} are negative or too large", what,
            type.dims);
    size *= std::max<std::int64_t>(dim, 1);
  }
}

int checked_axis(const Type& type, int axis, std::string_view what) {
  if (axis < -type.rank() || axis >= type.rank())
    fail<InputError>("{}: {} has no axis {}", what, to_string(type), axis);
  return axis < 0 ? axis + type.rank() : axis;
}

Dims broadcast(const Dims& a, const Dims& b, std::string_view what) {
  if (a.size() < b.size()) return broadcast(b, a, what);
  Dims dims = a;
  auto dim = dims.end() - count_of(b);
  for (const std::int64_t size : b) {
    require(size == 1 || *dim == 1 || size == *dim, "{}: {} and {} do not broadcast", what, a, b);
    if (size != 1) *dim = size;
    ++dim;
  }
  return dims;
}

const Node& Graph::operator[](Value value) const {
  require(value >= 0 && value < size(), "value {} is not in this graph", value);
  return nodes_[value];
}

Value Graph::add(Primitive primitive, std::vector<Value> inputs, Type type) {
  check_dims(type, name_of(primitive));
  Node node{std::move(primitive), std::move(inputs), std::move(type), scope_};
  if (node.type.size() == 0 && !node.as<prim::Input>()) {
    node.primitive = prim::Constant{converted(0.0F, node.type.element)};
    node.inputs.clear();
  }
  const auto [known, is_new] = known_.try_emplace(to_string(node), size());
  if (is_new) nodes_.push_back(std::move(node));
  return known->second;
}

Value Graph::input(Type type, Dims strides) {
  check_strides(type, strides, "input");
  const Value value = add(prim::Input{count_of(arguments_)}, {}, type);
  arguments_.push_back({std::move(type), std::move(strides), value, std::nullopt});
  return value;
}

void Graph::output(Value x, Dims strides) {
  const Type& type = (*this)[x].type;
  check_strides(type, strides, "output");
  check_writable(type, strides, "output");
  arguments_.push_back({type, std::move(strides), std::nullopt, x});
}

void Graph::assign(Value input, Value x) {
  const auto* target = (*this)[input].as<prim::Input>();
  require(target != nullptr, "assign: value {} is not an input", input);
  Argument& argument = arguments_[target->argument];
  require(argument.type == (*this)[x].type, "assign: {} does not fit {}", to_string(nodes_[x].type),
          to_string(argument.type));
  require(!argument.result, "assign: argument {} is assigned twice", target->argument);
  check_writable(argument.type, argument.strides, "assign");
  if (x != input) argument.result = x;
}

Value Graph::constant(Number value, Type type) {
  value = converted(value, type.element);
  return add(prim::Constant{value}, {}, std::move(type));
}

Value Graph::iota(std::int64_t size) {
  return size == 1 ? constant(std::int64_t{0}, {Element::int64, {1}})
                   : add(prim::Iota{}, {}, {Element::int64, {size}});
}

Value Graph::apply(Function function, std::vector<Value> operands) {
  const std::string_view name = name_of(function);
  require(count_of(operands) == arity(function), "{} takes {} operands", name, arity(function));
  const Domain domain = domain_of(function);
  Type type = (*this)[operands.back()].type;
  require(domain != (is_float(type.element) ? Domain::integers : Domain::floats), "{} does not take {}", name,
          name_of(type.element));
  for (int i = 0; i < count_of(operands); ++i) {
    const Type& operand = (*this)[operands[i]].type;
    const Element wanted = function == Function::select && i == 0 ? Element::boolean : type.element;
    require(operand.element == wanted, "{}: operand {} is {} instead of {}", name, i,
            name_of(operand.element), name_of(wanted));
    type.dims = broadcast(type.dims, operand.dims, name);
  }
  for (Value& operand : operands) operand = expand(operand, type.dims);
  if (domain == Domain::comparison) type.element = Element::boolean;
  return add(prim::Apply{function}, std::move(operands), std::move(type));
}

Value Graph::cast(Value x, Element element) {
  const Node& node = (*this)[x];
  if (node.type.element == element) return x;
  Type type{element, node.type.dims};
  if (const auto* known = node.as<prim::Constant>()) return constant(known->value, std::move(type));
  return add(prim::Cast{}, {x}, std::move(type));
}

Value Graph::gather(Value x, std::vector<Value> indices) {
  const Type table = (*this)[x].type;
  require(!indices.empty() && count_of(indices) <= table.rank(), "gather: {} cannot take {} indices",
          to_string(table), indices.size());
  Dims dims;
  for (const Value index : indices) {
    check_index((*this)[index].type, "gather");
    dims = broadcast(dims, nodes_[index].type.dims, "gather");
  }
  for (Value& index : indices) index = expand(index, dims);
  dims.insert(dims.end(), table.dims.begin() + count_of(indices), table.dims.end());
  require(table.size() > 0 || product(dims) == 0, "gather: {} has no element to take", to_string(table));
  indices.insert(indices.begin(), x);
  return add(prim::Gather{}, std::move(indices), {table.element, std::move(dims)});
}

Value Graph::scatter(Value base, int axis, Value index, Value updates, std::optional<Function> combine) {
  const Type type = (*this)[base].type;
  const Type changes = (*this)[updates].type;
  axis = checked_axis(type, axis, "scatter");
  check_index((*this)[index].type, "scatter");
  Type fitted = changes;
  if (fitted.rank() == type.rank()) fitted.dims[axis] = type.dims[axis];
  require(fitted == type, "scatter: {} and {} differ beside axis {}", to_string(type), to_string(changes),
          axis);
  require(!combine || is_reduction(*combine), "scatter: only a reduction can combine");
  if (changes.size() == 0) return base;
  require(type.size() > 0, "scatter: {} has no element to change", to_string(type));
  return add(prim::Scatter{axis, combine}, {base, expand(index, changes.dims), updates}, type);
}

Value Graph::replace_slice(Value base, int axis, std::int64_t begin, std::int64_t step, Value part) {
  const Type type = (*this)[base].type;
  axis = checked_axis(type, axis, "replace_slice");
  const std::int64_t count = (*this)[part].type.rank() == type.rank() ? nodes_[part].type.dims[axis] : 0;
  const Value old = slice(base, axis, begin, count, step);
  require(step > 0 && nodes_[old].type == nodes_[part].type, "replace_slice: {} does not fit in {}",
          to_string(nodes_[part].type), to_string(type));
  if (old == part || nodes_[part].type.size() == 0) return base;
  if (count == type.dims[axis]) return part;

  // A concat fuses with its users, and a scatter can be done in an input's memory.
  const Node* source = &nodes_[base];
  while (source->as<prim::Reshape>() || source->as<prim::View>() || source->as<prim::Scatter>())
    source = &nodes_[source->inputs[0]];
  if (!source->as<prim::Input>()) {
    const std::int64_t end = begin + (count - 1) * step + 1;
    if (end - begin > count)
      part = interleaved(*this, part, slice(base, axis, begin, end - begin), axis, step);
    return concat({slice(base, axis, 0, begin), part, slice(base, axis, end, type.dims[axis] - end)}, axis);
  }
  std::vector<Walk> walks(type.rank());
  walks[axis] = {0, step};
  const Value index = view(iota(type.dims[axis]), nodes_[part].type.dims, std::move(walks), {begin});
  return add(prim::Scatter{axis, std::nullopt, old}, {base, index, part}, type);
}

Value Graph::reduce(Function reduction, Value x, const std::vector<int>& axes) {
  const Type type = (*this)[x].type;
  require(is_reduction(reduction), "reduce: {} is not a reduction", name_of(reduction));
  std::vector<bool> reduced(type.rank());
  for (const int axis : axes) reduced[checked_axis(type, axis, "reduce")] = true;
  std::vector<int> order(type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int axis) { return !reduced[axis]; });
  Type result{type.element, {}};
  std::int64_t span = 1;
  for (const int axis : order) {
    if (reduced[axis]) span *= type.dims[axis];
    if (!reduced[axis]) result.dims.push_back(type.dims[axis]);
  }
  if (span == 0) return constant(identity(reduction, is_float(type.element)), std::move(result));
  if (span == 1) return reshape(x, std::move(result.dims));
  Dims rows = result.dims;
  rows.push_back(span);
  return add(prim::Reduce{reduction}, {reshape(permute(x, order), std::move(rows))}, std::move(result));
}

Value Graph::matmul(Value a, Value b, Element element) {
  const Type left = (*this)[a].type;
  const Type right = (*this)[b].type;
  require(left.rank() >= 2 && right.rank() >= 2 && left.dims.back() == right.dims.end()[-2] &&
              left.element == right.element && is_float(left.element) && is_float(element),
          "matmul: {} times {} cannot give {}", to_string(left), to_string(right), name_of(element));
  const Dims batch = broadcast({left.dims.begin(), left.dims.end() - 2},
                               {right.dims.begin(), right.dims.end() - 2}, "matmul");
  const auto batched = [&](std::int64_t rows, std::int64_t columns) {
    Dims dims = batch;
    dims.insert(dims.end(), {rows, columns});
    return dims;
  };
  const std::int64_t rows = left.dims.end()[-2];
  const std::int64_t depth = left.dims.back();
  const std::int64_t columns = right.dims.back();
  Type type{element, batched(rows, columns)};
  if (depth == 0) return constant(0.0F, std::move(type));
  return add(prim::Matmul{}, {expand(a, batched(rows, depth)), expand(b, batched(depth, columns))},
             std::move(type));
}

}  // namespace onekernel::tensor
