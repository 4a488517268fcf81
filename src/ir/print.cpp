#include "ir/print.h"

#include <fmt/ranges.h>

#include <array>

#include "base/check.h"
#include "base/util.h"
#include "ir/math.h"

namespace onekernel {
namespace {

std::string attributes(const Primitive& primitive) {
  return std::visit(
      Match{[](const prim::Input& p) { return fmt::format(" {}", name_of(p.field)); },
            [](const prim::Weight& p) { return " " + p.name + suffix_of(p.format); },
            [](const prim::Constant& p) {
              return fmt::format(" {}{}", p.values[0], p.values.size() > 1 ? " ..." : "");
            },
            [](const prim::Slice& p) { return fmt::format(" axis={} begin={}", p.axis, p.begin); },
            [](const prim::Concat& p) { return fmt::format(" axis={}", p.axis); },
            [](const prim::Reduce& p) { return fmt::format(" {}", name_of(p.reduction)); },
            [](const prim::Attention& p) {
              return fmt::format(" scale={} window={}{}", p.scale, p.window,
                                 p.soft_cap == 0 ? "" : fmt::format(" soft_cap={}", p.soft_cap));
            },
            [](const prim::View& p) { return fmt::format(" strides={} offset={}", p.strides, p.offset); },
            [](const prim::Route& p) { return std::string(p.normalise ? " normalised" : ""); },
            [](const auto&) { return std::string(); }},
      primitive);
}

}  // namespace

std::string_view name_of(const Primitive& primitive) {
  constexpr std::array kNames = {"input",   "weight",    "constant",   "elementwise", "cast",
                                 "reshape", "transpose", "slice",      "concat",      "reduce",
                                 "gather",  "matmul",    "attention",  "argmax",      "view",
                                 "route",   "experts",   "all_gather", "permute"};
  static_assert(kNames.size() == std::variant_size_v<Primitive>);
  const auto* elementwise = std::get_if<prim::Elementwise>(&primitive);
  return elementwise ? name_of(elementwise->math) : kNames.at(primitive.index());
}

std::string suffix_of(const WeightFormat& format) {
  if (format.coding == Coding::plain) return "";
  return fmt::format(" as {}{}", name_of(format.coding),
                     format.group > 0 ? fmt::format(" in groups of {}", format.group) : "");
}

std::string to_string(const Type& type) {
  std::string dims = type.per_token ? "tokens" : "";
  for (const std::int64_t dim : type.dims) dims += (dims.empty() ? "" : ", ") + std::to_string(dim);
  return std::string(name_of(type.dtype)) + "[" + dims + "]";
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    text += fmt::format("%{} = {}", value, name_of(node.primitive));
    for (const Value input : node.inputs) text += fmt::format(" %{}", input);
    text += fmt::format("{} : {}\n", attributes(node.primitive), to_string(node.type));
  }
  for (const auto& [name, value] : graph.outputs()) text += fmt::format("output {} = %{}\n", name, value);
  return text;
}

}  // namespace onekernel
