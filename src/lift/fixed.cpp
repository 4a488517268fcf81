#include "lift/fixed.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "base/util.h"
#include "tensor/compiler/compile.h"
#include "tensor/cpu/call.h"

namespace onekernel::lift {
namespace {

using tensor::Element;

// More would take the CPU minutes, or gigabytes.
constexpr std::int64_t kMostComputed = std::int64_t{1} << 30;

bool keeps_values(const tensor::Graph& graph, const tensor::Node& node, DType dtype) {
  if (!node.as<tensor::prim::Cast>()) return node.as<tensor::prim::Reshape>() != nullptr;
  return is_float(graph[node.inputs[0]].type.element) &&
         (node.type.element == Element::float32 || node.type.element == element_of(dtype));
}

// Copies what a part needs into a graph of its own, with the choice of elements moved down to the leaves.
class Extractor {
 public:
  Extractor(const Trace& trace, const tensor::Graph& from) : trace_(trace), from_(from) {}

  std::vector<float> run(const Part& part) && {
    const Value result = to_.cast(copy(part), Element::float32);
    to_.output(result, {1});
    std::vector<float> values(part.layout.size());
    std::vector<void*> addresses;
    addresses.reserve(inputs_.size() + 1);
    for (std::vector<std::byte>& input : inputs_) addresses.push_back(input.data());
    addresses.push_back(values.data());
    tensor::CpuWorkers(1).call(tensor::compile(to_, cpu_target(1)), addresses);
    return values;
  }

 private:
  [[nodiscard]] Element widened(Element element) const {
    return element == element_of(trace_.dtype) ? Element::float32 : element;
  }

  // The part's elements, with one axis.
  Value copy(const Part& part) {
    if (const auto known = copies_.find(part); known != copies_.end()) return known->second;
    const Layout compact = compacted(part.layout);
    require(compact.size() <= kMostComputed,
            "computes {} numbers from the positions alone, which is too many: lower max_model_len",
            compact.size());
    const Value value = compact.size() == part.layout.size()
                            ? copy_new(part)
                            : pick(copy({part.value, compact}), spread(part.layout));
    return copies_[part] = to_.reshape(value, {part.layout.size()});
  }

  Value whole(Value value) {
    const Dims& dims = from_[value].type.dims;
    return to_.reshape(copy({value, dense({tensor::product(dims)})}), dims);
  }

  Value pick(Value value, const Layout& layout) {
    std::vector<tensor::Walk> walks;
    walks.reserve(layout.axes.size());
    for (const Axis& axis : layout.axes) walks.push_back({0, axis.stride});
    return to_.view(to_.reshape(value, {to_[value].type.size()}), layout.dims(), walks, {layout.offset});
  }

  Value copy_new(const Part& part) {
    const tensor::Node& node = from_[part.value];
    const Element element = widened(node.type.element);
    const auto alike = [&](int first) {
      std::vector<Value> operands;
      for (int i = first; i < count_of(node.inputs); ++i)
        operands.push_back(copy({node.inputs[i], part.layout}));
      return operands;
    };
    if (const auto* constant = node.as<tensor::prim::Constant>())
      return to_.constant(constant->value, {element, {part.layout.size()}});
    if (const auto* apply = node.as<tensor::prim::Apply>()) return to_.apply(apply->function, alike(0));
    if (node.as<tensor::prim::Cast>() || node.as<tensor::prim::Reshape>())
      return to_.cast(alike(0)[0], element);
    if (node.as<tensor::prim::Gather>() && from_[node.inputs[0]].type.rank() == count_of(node.inputs) - 1) {
      const Value table = whole(node.inputs[0]);
      return to_.gather(table, alike(1));
    }
    if (node.as<tensor::prim::View>())
      if (const auto layout = composed(layout_of(from_, node), part.layout))
        return copy({node.inputs[0], *layout});
    if (const auto* reduce = node.as<tensor::prim::Reduce>()) {
      const std::int64_t span = from_[node.inputs[0]].type.dims.back();
      Layout rows{part.layout.axes, part.layout.offset * span};
      for (Axis& axis : rows.axes) axis.stride *= span;
      const Value spans = copy({node.inputs[0], joined(rows, dense({span}))});
      return to_.reduce(reduce->reduction, to_.reshape(spans, {part.layout.size(), span}), {1});
    }
    const auto [known, is_new] = wholes_.try_emplace(part.value);
    if (is_new) known->second = copy_whole(node, element);
    return pick(known->second, part.layout);
  }

  Value copy_whole(const tensor::Node& node, Element element) {
    const std::int64_t size = node.type.size();
    if (const auto* input = node.as<tensor::prim::Input>()) {
      trace_.read(input->argument, dense({size}), element, inputs_.emplace_back(size * size_of(element)));
      return to_.input({element, {size}}, {1});
    }
    require(size <= kMostComputed,
            "computes {} numbers from the positions alone, which is too many: lower max_model_len", size);
    std::vector<Value> in;
    in.reserve(node.inputs.size());
    for (const Value input : node.inputs) in.push_back(whole(input));
    if (node.as<tensor::prim::View>()) return pick(in[0], layout_of(from_, node));
    if (const auto* concat = node.as<tensor::prim::Concat>()) return to_.concat(in, concat->axis);
    if (node.as<tensor::prim::Gather>()) return to_.gather(in[0], {in.begin() + 1, in.end()});
    if (const auto* scatter = node.as<tensor::prim::Scatter>())
      return to_.scatter(in[0], scatter->axis, in[1], in[2], scatter->combine);
    if (node.as<tensor::prim::Matmul>()) return to_.matmul(in[0], in[1], element);
    ensure(node.as<tensor::prim::Iota>() != nullptr, "{} cannot be evaluated",
           tensor::name_of(node.primitive));
    return to_.iota(size);
  }

  const Trace& trace_;
  const tensor::Graph& from_;
  tensor::Graph to_;
  std::map<Part, Value> copies_;
  std::map<Value, Value> wholes_;
  std::vector<std::vector<std::byte>> inputs_;
};

}  // namespace

Fixed::Sources Fixed::sources(Value value) {
  while (count_of(sources_) <= value) {
    const tensor::Node& node = graph_[count_of(sources_)];
    Sources own;
    if (const auto* input = node.as<tensor::prim::Input>())
      own = {input->argument == 0, trace_.arguments.at(input->argument).is_parameter};
    for (const Value input : node.inputs)
      own = {own.ids || sources_[input].ids, own.parameters || sources_[input].parameters};
    sources_.push_back(own);
  }
  return sources_[value];
}

Part Fixed::under_views(Part part) const {
  while (true) {
    const tensor::Node& node = graph_[part.value];
    if (node.as<tensor::prim::View>()) {
      std::optional<Layout> layout = composed(layout_of(graph_, node), part.layout);
      if (!layout) return part;
      part.layout = std::move(*layout);
    } else if (!keeps_values(graph_, node, trace_.dtype)) {
      return part;
    }
    part.value = node.inputs[0];
  }
}

bool Fixed::may_vary(const Part& part) const {
  const Part base = under_views(part);
  const tensor::Node& node = graph_[base.value];
  const std::int64_t count = part.layout.axes[0].size;
  const std::optional<Halves> halves = split(base.layout, part.layout.size() / count);
  if (!halves) return true;
  if (node.as<tensor::prim::Constant>() || compacted(halves->outer).size() == 1) return false;
  if (halves->outer.axes.size() != 1 || (!node.as<tensor::prim::Apply>() && !node.as<tensor::prim::Cast>()))
    return true;
  return std::ranges::any_of(
      node.inputs, [&](Value input) { return may_vary({input, joined(halves->outer, halves->inner)}); });
}

std::optional<float> Fixed::only_number(Value value) {
  const Part base = under_views({value, dense(graph_[value].type.dims)});
  const Layout compact = compacted(base.layout);
  if (!can_evaluate(value) || (compact.size() > 1 && !graph_[base.value].as<tensor::prim::Constant>()))
    return std::nullopt;
  return evaluate({base.value, {{}, compact.offset}})[0];
}

std::vector<float> Fixed::evaluate(const Part& part) {
  require(can_evaluate(part.value),
          "needs the values of its weights to be compiled, so they cannot be random");
  if (const auto* constant = graph_[part.value].as<tensor::prim::Constant>()) {
    std::vector<float> values(part.layout.size(),
                              std::get<float>(converted(constant->value, Element::float32)));
    return values;
  }
  return Extractor(trace_, graph_).run(part);
}

}  // namespace onekernel::lift
