#include "ops/program.h"

#include <span>

#include "base/check.h"
#include "base/util.h"
#include "ir/print.h"

namespace onekernel {
namespace {

std::string_view name_of(Role role) {
  switch (role) {
    case Role::activation:
      return "activation";
    case Role::vector:
      return "vector";
    case Role::matrix:
      return "matrix";
    case Role::cache:
      return "cache";
  }
  return "unknown";
}

std::string describe(const Tensor& tensor) {
  const std::string rows = tensor.role == Role::matrix ? fmt::format("{}, ", tensor.rows) : "";
  std::string text = fmt::format("{} : {} {}[{}{}]", tensor.name, name_of(tensor.role), name_of(tensor.dtype),
                                 rows, tensor.columns);
  text += suffix_of({tensor.packing.coding, tensor.packing.group});
  if (tensor.packing.patches > 0) text += fmt::format(" with {} patches a span", tensor.packing.patches);
  if (tensor.ranks > 1) text += fmt::format(", from {} ranks", tensor.ranks);
  if (tensor.experts > 0) text += fmt::format(", {} experts", tensor.experts);
  // The first expert's stand for all.
  const std::size_t shown = ceil_div(count_of(tensor.pieces), std::max(tensor.experts, 1));
  for (const Piece& piece : std::span(tensor.pieces).first(shown))
    text += fmt::format(", {} rows of {}{}", piece.rows, piece.weight, piece.transposed ? " transposed" : "");
  for (int arm = 0; arm < count_of(tensor.arms); ++arm)
    if (!tensor.arms[arm].chain.empty())
      text += fmt::format(", arm {} at {}", arm, to_string(tensor.arms[arm], "row"));
  return text;
}

std::string describe(const Body& body) {
  std::string text = std::visit([](const auto& anchor) { return anchor.device_type(); }, body.anchor);
  text += fmt::format(" : {}[{}]\n", name_of(body.output_dtype), body.epilogue.columns);
  for (const Formula& prologue : body.prologues) text += fmt::format("  prologue {}\n", to_string(prologue));
  return text + fmt::format("  epilogue {}", to_string(body.epilogue));
}

std::string describe(const Stage& stage) {
  std::string text = fmt::format("{} : t{} = body {}", stage.name, stage.output, stage.body);
  for (const int operand : stage.operands) text += fmt::format(" t{}", operand);
  if (stage.matrix >= 0) text += fmt::format(", matrix t{}", stage.matrix);
  if (stage.cache >= 0) text += fmt::format(", cache t{}", stage.cache);
  if (stage.route >= 0) text += fmt::format(", route t{}", stage.route);
  return text;
}

template <class Item>
std::string numbered(std::string_view label, const std::vector<Item>& items) {
  std::string text;
  for (int index = 0; index < count_of(items); ++index)
    text += fmt::format("{}{} {}\n", label, index, describe(items[index]));
  return text;
}

}  // namespace

std::int64_t Tensor::bytes_in(std::int64_t row_count) const {
  const Span span = span_of(packing, dtype);
  return row_count *
         (ceil_div(columns, kSpanColumns) * span.side_bytes + columns * span.block_bytes / kBlockColumns) /
         kTileRows;
}

std::int64_t exchange_bytes(const Body& body) {
  return std::visit(
      [](const auto& op) -> std::int64_t {
        if constexpr (requires { op.exchange_bytes(); }) return op.exchange_bytes();
        return 0;
      },
      body.anchor);
}

bool has_routes(const Program& program) {
  return std::ranges::any_of(program.stages, [](const Stage& stage) { return stage.route >= 0; });
}

bool has_formats(const Program& program) {
  return std::ranges::any_of(program.bodies, [](const Body& body) { return !body.packing.is_plain(); });
}

std::string to_string(const Program& program) {
  std::string text =
      numbered("t", program.tensors) + numbered("body ", program.bodies) + numbered("stage ", program.stages);
  for (const auto& [name, tensor] : program.outputs) text += fmt::format("output {} = t{}\n", name, tensor);
  return text;
}

}  // namespace onekernel
