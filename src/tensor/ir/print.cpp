// Graphs, terms and programs as text.
#include <fmt/ranges.h>

#include "base/util.h"
#include "tensor/ir/graph.h"
#include "tensor/ir/program.h"

namespace onekernel::tensor {
namespace {

std::string spell(Number number) {
  const float* real = std::get_if<float>(&number);
  return real ? fmt::format("{}f", *real) : fmt::format("{}", std::get<std::int64_t>(number));
}

std::string attributes(const Primitive& primitive) {
  return std::visit(
      Match{[](const prim::Input& p) { return fmt::format(" {}", p.argument); },
            [](const prim::Constant& p) { return fmt::format(" {}", spell(p.value)); },
            [](const prim::View& p) {
              std::string text = fmt::format(" from {} along", p.origin);
              for (const auto [axis, step] : p.walks)
                text += step == 0 ? " -" : fmt::format(" {}:{}", axis, step);
              return text;
            },
            [](const prim::Concat& p) { return fmt::format(" axis={}", p.axis); },
            [](const prim::Scatter& p) {
              return fmt::format(" axis={} {}", p.axis, p.combine ? name_of(*p.combine) : "set");
            },
            [](const prim::Reduce& p) { return fmt::format(" {}", name_of(p.reduction)); },
            [](const prim::Custom& p) { return fmt::format(" {} #{}", p.custom->name, p.index); },
            [](const auto&) { return std::string(); }},
      primitive);
}

std::string describe(const CustomBody& body) {
  const Custom& custom = *body.use.custom;
  std::string text =
      fmt::format("custom {} over {} tiles of {}\n", custom.name, custom.regions.size(), custom.tile);
  for (int i = 0; i < count_of(body.operands); ++i)
    text += fmt::format("  operand{} from {} by {}\n", i, body.operands[i].offset, body.operands[i].strides);
  return text + fmt::format("  output by {}\n", body.output.strides);
}

std::string describe(const Body& body) {
  if (body.custom) return describe(*body.custom);
  const auto [batches, rows, columns, depth] = std::array<std::int64_t, kLoops>(body.extents);
  std::string text = fmt::format("{} over {} batches, {} rows, {} columns and a depth of {}\n",
                                 name_of(body.kind), batches, rows, columns, depth);
  for (int i = 0; i < count_of(body.terms); ++i)
    text += fmt::format("  t{} = {}\n", i, to_string(body.terms[i].operation));
  for (int i = 0; i < count_of(body.stats); ++i)
    text += fmt::format("  stat{} = {} of t{}\n", i, name_of(body.stats[i].reduction), body.stats[i].term);
  if (body.kind == Kind::matmul)
    text +=
        fmt::format("  product = sum of t{} * t{}, in {}\n", body.left, body.right, name_of(body.factors));
  return text + fmt::format("  output[t{}] = {}t{}\n", body.address,
                            body.combine ? fmt::format("{} with ", name_of(*body.combine)) : "", body.value);
}

}  // namespace

std::string_view name_of(const Primitive& primitive) {
  constexpr std::array kNames = {"input",  "constant", "iota",    "apply",  "cast",   "reshape", "view",
                                 "concat", "gather",   "scatter", "reduce", "matmul", "custom"};
  static_assert(kNames.size() == std::variant_size_v<Primitive>);
  const auto* apply = std::get_if<prim::Apply>(&primitive);
  return apply ? name_of(apply->function) : kNames.at(primitive.index());
}

std::string_view name_of(Kind kind) {
  constexpr std::array kNames = {"map", "matmul", "scatter", "custom"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string to_string(const Type& type) { return fmt::format("{}{}", name_of(type.element), type.dims); }

std::string to_string(const Node& node) {
  std::string text(name_of(node.primitive));
  for (const Value input : node.inputs) text += fmt::format(" %{}", input);
  return fmt::format("{}{} : {}", text, attributes(node.primitive), to_string(node.type));
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (Value value = 0; value < graph.size(); ++value)
    text += fmt::format("%{} = {}\n", value, to_string(graph[value]));
  for (int i = 0; i < count_of(graph.arguments()); ++i)
    if (const std::optional<Value> result = graph.arguments()[i].result)
      text += fmt::format("argument {} = %{}\n", i, *result);
  return text;
}

std::string to_string(const term::Operation& operation) {
  return std::visit(
      Match{[](const term::Counter& t) -> std::string {
              return std::array{"batch", "row", "column", "depth"}.at(static_cast<std::size_t>(t.loop));
            },
            [](const term::Sum& t) {
              std::string text = std::to_string(t.offset);
              for (const auto [term, factor] : t.addends) text += fmt::format(" + t{} * {}", term, factor);
              return text;
            },
            [](const term::Digit& t) {
              return fmt::format("t{} / {}{}", t.of, t.divisor,
                                 t.modulus == 0 ? "" : fmt::format(" % {}", t.modulus));
            },
            [](const term::Clamp& t) { return fmt::format("t{} clamped below {}", t.of, t.size); },
            [](const term::Checked& t) { return fmt::format("t{} checked below {}", t.of, t.size); },
            [](const term::Literal& t) { return spell(t.value); },
            [](const term::Read& t) { return fmt::format("operand{}[t{}]", t.operand, t.index); },
            [](const term::Apply& t) {
              return fmt::format("{}(t{})", name_of(t.function), fmt::join(inputs_of(t), ", t"));
            },
            [](const term::Convert& t) { return fmt::format("{}(t{})", name_of(t.to), t.of); },
            [](const term::Stat& t) { return fmt::format("stat{}", t.stat); },
            [](const term::Product&) { return std::string("product"); }},
      operation);
}

std::string to_string(const Program& program) {
  std::string text;
  for (int i = 0; i < count_of(program.tensors); ++i) {
    const Tensor& tensor = program.tensors[i];
    text += fmt::format("tensor {} {} : {} of {}\n", i, tensor.name, tensor.size, name_of(tensor.element));
  }
  for (int i = 0; i < count_of(program.bodies); ++i)
    text += fmt::format("body {} {}", i, describe(program.bodies[i]));
  for (int i = 0; i < count_of(program.stages); ++i) {
    const Stage& stage = program.stages[i];
    text += fmt::format("stage {} {} : tensor {} = body {} of {}\n", i, stage.name, stage.output, stage.body,
                        stage.operands);
  }
  return text;
}

}  // namespace onekernel::tensor
