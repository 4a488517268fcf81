#include "support/tensor/oracle.h"

#include <cmath>
#include <cstring>
#include <stdexcept>

#include "base/convert.h"
#include "base/util.h"
#include "support/random.h"
#include "support/tensor/custom.h"
#include "tensor/ir/scalar.h"

namespace onekernel::testing {
namespace {

using tensor::Element;
using tensor::Function;
using tensor::Number;
using Elements = std::vector<Number>;  // row-major
namespace prim = tensor::prim;

Number get(const std::vector<std::byte>& bytes, Element element, std::int64_t index) {
  const std::byte* at = &bytes.at(index * size_of(element));
  float real = 0;
  std::int64_t integer = 0;
  if (is_float(element)) convert(at, dtype_of(element), &real, DType::float32, 1);
  if (!is_float(element)) std::memcpy(&integer, at, size_of(element));
  return is_float(element) ? real : converted(integer, element);
}

void put(std::vector<std::byte>& bytes, Element element, std::int64_t index, Number value) {
  std::byte* at = &bytes.at(index * size_of(element));
  if (is_float(element)) return convert(&std::get<float>(value), DType::float32, at, dtype_of(element), 1);
  std::memcpy(at, &std::get<std::int64_t>(value), size_of(element));
}

Dims position_of(std::int64_t element, const Dims& dims) {
  Dims position(dims.size());
  for (int axis = count_of(dims) - 1; axis >= 0; element /= dims[axis--])
    position[axis] = element % dims[axis];
  return position;
}

std::int64_t element_at(const Dims& position, const Dims& dims) {
  std::int64_t element = 0;
  for (int axis = 0; axis < count_of(dims); ++axis) {
    if (position[axis] < 0 || position[axis] >= dims[axis]) throw std::out_of_range("index");
    element = element * dims[axis] + position[axis];
  }
  return element;
}

std::int64_t offset_of(std::int64_t element, const tensor::Argument& argument) {
  const Dims position = position_of(element, argument.type.dims);
  std::int64_t offset = 0;
  for (int axis = 0; axis < count_of(position); ++axis) offset += position[axis] * argument.strides[axis];
  return offset;
}

template <int Operands, tensor::Domain Takes, class Compute>
Number call(Number a, Number b, Compute compute) {
  const auto with = [&](auto x, auto y) -> Number {
    const auto result = [&] {
      if constexpr (Operands == 1) return compute(x);
      if constexpr (Operands == 2) return compute(x, y);
      if constexpr (Operands == 3) return x;
    }();
    return std::conditional_t<std::is_same_v<decltype(result), const float>, float, std::int64_t>{result};
  };
  using tensor::scalar::Integer;
  if constexpr (Takes != tensor::Domain::integers)
    if (std::holds_alternative<float>(a)) return with(std::get<float>(a), std::get<float>(b));
  if constexpr (Takes != tensor::Domain::floats)
    return with(Integer{std::get<std::int64_t>(a)}, Integer{std::get<std::int64_t>(b)});
  throw std::logic_error("a function of floats got an integer");
}

// The functions themselves are scalar.h's. PyTorch is their oracle.
Number compute(Function function, Number a, Number b) {
  if ((function == Function::divide || function == Function::remainder) && b == Number(std::int64_t{0}))
    throw std::out_of_range("division by zero");
  switch (function) {
#define ONEKERNEL_CASE(name, operands, domain) \
  case Function::name:                         \
    return call<operands, tensor::Domain::domain>(a, b, [](auto... x) { return tensor::scalar::name(x...); });
    ONEKERNEL_FUNCTIONS(ONEKERNEL_CASE)
#undef ONEKERNEL_CASE
  }
  return a;
}

class Evaluation {
 public:
  Evaluation(const tensor::Graph& graph, const Memory& memory)
      : graph_(graph), memory_(memory), values_(graph.size()) {}

  const Elements& of(Value value) {
    const tensor::Node& node = graph_[value];
    Elements& own = values_[value];
    if (!own.empty()) return own;
    if (const auto* scatter = node.as<prim::Scatter>()) return own = scattered(node, *scatter);
    for (std::int64_t i = 0; i < node.type.size(); ++i)
      own.push_back(converted(std::visit([&](const auto& p) { return element(p, node, i); }, node.primitive),
                              node.type.element));
    return own;
  }

 private:
  Number at(Value value, const Dims& position) {
    return of(value)[element_at(position, graph_[value].type.dims)];
  }

  Number element(const prim::Input& input, const tensor::Node& node, std::int64_t i) {
    return get(memory_.arguments[input.argument], node.type.element,
               offset_of(i, graph_.arguments()[input.argument]));
  }
  static Number element(const prim::Constant& constant, const tensor::Node&, std::int64_t) {
    return constant.value;
  }
  static Number element(const prim::Iota&, const tensor::Node&, std::int64_t i) { return i; }
  // Casts and reshapes.
  Number element(const auto&, const tensor::Node& node, std::int64_t i) { return of(node.inputs[0])[i]; }

  Number element(const prim::Apply& apply, const tensor::Node& node, std::int64_t i) {
    const Number first = of(node.inputs.front())[i];
    if (apply.function == Function::select)
      return of(node.inputs[std::get<std::int64_t>(first) != 0 ? 1 : 2])[i];
    return compute(apply.function, first, of(node.inputs.back())[i]);
  }

  Number element(const prim::View& view, const tensor::Node& node, std::int64_t i) {
    const Dims position = position_of(i, node.type.dims);
    Dims source = view.origin;
    for (int axis = 0; axis < node.type.rank(); ++axis)
      if (view.walks[axis].step != 0) source[view.walks[axis].axis] += view.walks[axis].step * position[axis];
    return at(node.inputs[0], source);
  }

  Number element(const prim::Concat& concat, const tensor::Node& node, std::int64_t i) {
    Dims position = position_of(i, node.type.dims);
    auto part = node.inputs.begin();
    for (; position[concat.axis] >= graph_[*part].type.dims[concat.axis]; ++part)
      position[concat.axis] -= graph_[*part].type.dims[concat.axis];
    return at(*part, position);
  }

  Number element(const prim::Gather&, const tensor::Node& node, std::int64_t i) {
    const Dims position = position_of(i, node.type.dims);
    const auto others = position.begin() + graph_[node.inputs[1]].type.rank();
    Dims source;
    for (int k = 1; k < count_of(node.inputs); ++k)
      source.push_back(std::get<std::int64_t>(at(node.inputs[k], {position.begin(), others})));
    source.insert(source.end(), others, position.end());
    return at(node.inputs[0], source);
  }

  Number element(const prim::Reduce& reduce, const tensor::Node& node, std::int64_t i) {
    const std::int64_t span = graph_[node.inputs[0]].type.dims.back();
    const Elements& all = of(node.inputs[0]);
    Number total = all[i * span];
    for (std::int64_t k = 1; k < span; ++k) total = compute(reduce.reduction, total, all[i * span + k]);
    return total;
  }

  Number element(const prim::Matmul&, const tensor::Node& node, std::int64_t i) {
    const std::int64_t columns = node.type.dims.back();
    const std::int64_t depth = graph_[node.inputs[0]].type.dims.back();
    const Number* left = &of(node.inputs[0])[i / columns * depth];
    const Number* right =
        &of(node.inputs[1])[i / columns / node.type.dims.end()[-2] * depth * columns + i % columns];
    double sum = 0;
    for (std::int64_t k = 0; k < depth; ++k)
      sum += double{std::get<float>(left[k])} * std::get<float>(right[k * columns]);
    return static_cast<float>(sum);
  }

  // Any custom operator is taken for a picker.
  Number element(const prim::Custom& use, const tensor::Node& node, std::int64_t i) {
    const Dims position = position_of(i, node.type.dims);
    std::int64_t tile = 0;
    std::int64_t inside = 0;
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      const std::int64_t size = use.custom->tile[axis];
      const std::int64_t left = node.type.dims[axis] - position[axis] / size * size;
      tile = tile * ceil_div(node.type.dims[axis], size) + position[axis] / size;
      inside = inside * std::min(size, left) + position[axis] % size;
    }
    const auto [input, picked] = pick_for(*use.custom, tile, inside);
    if (!picked) return 0.0F;
    const tensor::Box& box = use.custom->regions[tile][input];
    Dims sizes(box.size());
    std::ranges::transform(box, sizes.begin(), &Interval::size);
    Dims source = position_of(*picked, sizes);
    for (int axis = 0; axis < count_of(box); ++axis) source[axis] += box[axis].begin;
    return at(node.inputs[input], source);
  }

  Elements scattered(const tensor::Node& node, const prim::Scatter& scatter) {
    Elements result = of(node.inputs[0]);
    const Elements& updates = of(node.inputs[2]);
    for (int i = 0; i < count_of(updates); ++i) {
      Dims position = position_of(i, graph_[node.inputs[2]].type.dims);
      position[scatter.axis] = std::get<std::int64_t>(of(node.inputs[1])[i]);
      Number& place = result[element_at(position, node.type.dims)];
      place = scatter.combine ? converted(compute(*scatter.combine, place, updates[i]), node.type.element)
                              : updates[i];
    }
    return result;
  }

  const tensor::Graph& graph_;
  const Memory& memory_;
  std::vector<Elements> values_;
};

std::int64_t span_of(const tensor::Argument& argument) {
  return argument.type.size() == 0 ? 0 : offset_of(argument.type.size() - 1, argument) + 1;
}

}  // namespace

std::vector<void*> Memory::addresses() {
  std::vector<void*> all;
  all.reserve(arguments.size());
  for (std::vector<std::byte>& bytes : arguments) all.push_back(bytes.data());
  return all;
}

Memory random_memory(const tensor::Graph& graph, std::uint64_t seed) {
  Random random(seed);
  Memory memory;
  for (const tensor::Argument& argument : graph.arguments()) {
    const Element element = argument.type.element;
    std::vector<std::byte>& bytes = memory.arguments.emplace_back(span_of(argument) * size_of(element));
    const std::int64_t least = element == Element::boolean || element == Element::uint8 ? 0 : -4;
    for (std::int64_t i = span_of(argument) - 1; i >= 0; --i)
      put(bytes, element, i, converted(random.between(least, element == Element::boolean ? 1 : 4), element));
  }
  return memory;
}

Memory after_call(const tensor::Graph& graph, Memory memory) {
  const Memory before = memory;
  Evaluation evaluation(graph, before);
  for (int index = 0; index < count_of(graph.arguments()); ++index) {
    const tensor::Argument& argument = graph.arguments()[index];
    if (!argument.result) continue;
    const Elements& result = evaluation.of(*argument.result);
    for (int i = 0; i < count_of(result); ++i)
      put(memory.arguments[index], argument.type.element, offset_of(i, argument), result[i]);
  }
  return memory;
}

::testing::AssertionResult same_elements(const tensor::Graph& graph, const Memory& got, const Memory& want) {
  const auto as_real = [](Number x) { return std::visit([](auto y) { return static_cast<double>(y); }, x); };
  for (int index = 0; index < count_of(graph.arguments()); ++index) {
    const Element element = graph.arguments()[index].type.element;
    if (got.arguments[index] == want.arguments[index]) continue;
    for (std::int64_t i = 0; i < span_of(graph.arguments()[index]); ++i) {
      const Number a = get(got.arguments[index], element, i);
      const Number b = get(want.arguments[index], element, i);
      if (a != b && !(std::isnan(as_real(a)) && std::isnan(as_real(b))))
        return ::testing::AssertionFailure() << "argument " << index << " has " << as_real(a)
                                             << " instead of " << as_real(b) << " at offset " << i << "\n"
                                             << to_string(graph);
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace onekernel::testing
