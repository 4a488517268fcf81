#include "compiler/choose_portions.h"

#include "base/check.h"
#include "base/util.h"
#include "compiler/uses.h"
#include "ir/views.h"
#include "ops/layout.h"

namespace onekernel {
namespace {

// Up to here, such as in a router, all ranks compute a whole result: that costs less than waiting for each
// other.
constexpr std::int64_t kMostRepeatedColumns = 256;

bool multiplies(const Node& node) { return node.as<prim::Matmul>() || node.as<prim::Experts>(); }

void check_heads(const Graph& graph, const Node& attention, int ranks) {
  const std::int64_t heads = attention.type.dims[0];
  const std::int64_t kv_heads = graph[attention.inputs[1]].type.dims[0];
  require(heads % ranks == 0, "tensor_parallel_size {} does not divide the model's {} attention heads", ranks,
          heads);
  require(kv_heads % ranks == 0 || ranks % kv_heads == 0,
          "tensor_parallel_size {} neither divides the model's {} KV heads nor is a multiple of them", ranks,
          kv_heads);
}

// Whether each value's columns come from those of a matmul or of attention, with no sum over a whole row
// since.
std::vector<bool> find_separable(const Graph& graph, const Uses& uses, int ranks) {
  std::vector<bool> separable(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!uses.live(value) || !node.type.per_token) continue;
    if (node.as<prim::Attention>()) check_heads(graph, node, ranks);
    // What is repeated along a row, such as RoPE's cosines, does not count.
    const auto counts = [&](Value input) {
      const Type& type = graph[input].type;
      return type.per_token &&
             (!node.as<prim::Elementwise>() || type.columns() == node.type.columns() || type.columns() == 1);
    };
    const auto is_separable = [&](Value input) { return counts(input) && separable[input]; };
    const auto allows = [&](Value input) { return !counts(input) || separable[input]; };
    separable[value] = multiplies(node)
                           ? !separable[node.inputs[0]]
                           : node.as<prim::Attention>() || (is_pointwise(node) && node.type.columns() > 1 &&
                                                            std::ranges::any_of(node.inputs, is_separable) &&
                                                            std::ranges::all_of(node.inputs, allows));
  }
  return separable;
}

// For a result of one axis that is wanted whole. Parts end on a row's pitch, so that they join without gaps.
Division whole_from(const Node& node, const Node& matrix, int ranks) {
  const std::int64_t columns = node.type.columns();
  if (columns <= kMostRepeatedColumns || matrix.as<prim::Concat>()) return {Split::kept};
  return {Split::gathered, in_parts(0, row_pitch(ceil_div(columns, ranks)), ranks)};
}

Division divide(const Graph& graph, const Node& node, Portion wanted, const std::vector<bool>& separable,
                int ranks) {
  if (!wanted.is_even()) wanted = {};
  if (multiplies(node) && separable[node.inputs[0]]) {
    const Dims& input = graph[node.inputs[0]].type.dims;
    require(input.back() % ranks == 0, "tensor_parallel_size {} does not divide the {} input columns of {}",
            ranks, input.back(), node.scope.empty() ? "a matmul" : node.scope);
    return {Split::summed, in_parts(count_of(input) - 1, input.back() / ranks, ranks)};
  }
  if (node.as<prim::Attention>()) {
    Portion heads = in_parts(0, node.type.dims[0] / ranks, ranks);
    return {wanted == heads ? Split::kept : Split::gathered, std::move(heads)};
  }
  if (wanted.is_whole() && node.as<prim::Matmul>()) return whole_from(node, graph[node.inputs[1]], ranks);
  if (wanted.is_whole() && node.as<prim::Gather>() &&
      graph[node.inputs[1]].as<prim::Input>()->field == TokenField::id)
    return whole_from(node, graph[node.inputs[0]], ranks);
  const auto* concat = node.as<prim::Concat>();
  const bool must_be_whole = node.as<prim::Route>() || node.as<prim::Permute>() ||
                             (concat && concat->axis == wanted.axis) ||
                             (node.as<prim::Experts>() && wanted.axis == 0);
  return {Split::kept, must_be_whole ? Portion{} : std::move(wanted)};
}

Portion wanted_by_product(const Graph& graph, const Node& node, int input, const Division& division) {
  const Portion& portion = division.portion;
  const bool is_summed = division.split == Split::summed;
  if (!is_matrix_input(node, input)) return input == 0 && is_summed ? portion : Portion{};
  const Dims& dims = graph[node.inputs[input]].type.dims;
  if (input < 3) return portion.along(count_of(dims) - (is_summed ? 1 : 2));
  // Only the first rank adds the experts' biases to its term.
  return is_summed ? in_parts(0, dims[0], count_of(portion.runs)) : portion;
}

}  // namespace

bool is_view(const Node& node) {
  return node.as<prim::Reshape>() || node.as<prim::Slice>() || node.as<prim::View>() ||
         node.as<prim::Transpose>();
}

bool is_matrix_input(const Node& node, int input) {
  return node.as<prim::Gather>()   ? input == 0
         : node.as<prim::Matmul>() ? input == 1
                                   : node.as<prim::Experts>() && input >= 2;
}

Portion wanted_of(const Graph& graph, const Node& node, int input, const Division& division, int ranks) {
  const Portion& portion = division.portion;
  const Dims& dims = graph[node.inputs[input]].type.dims;
  if (portion.is_whole()) return {};
  if (multiplies(node)) return wanted_by_product(graph, node, input, division);
  if (node.as<prim::Gather>()) return input == 0 ? portion.along(1) : Portion{};
  if (node.as<prim::Attention>())
    return in_parts(0, ceil_div(dims[0], ranks), ranks, static_cast<int>(ceil_div(ranks, dims[0])));
  const int axis = portion.axis - (count_of(node.type.dims) - count_of(dims));
  return axis < 0 || dims[axis] == 1 ? Portion{} : portion.along(axis);
}

std::vector<Division> choose_portions(const Graph& graph, int ranks) {
  const Uses uses(graph);
  const std::vector<bool> separable = find_separable(graph, uses, ranks);
  std::vector<std::optional<Portion>> wanted(graph.size());
  for (const auto& [name, value] : graph.outputs()) wanted[value] = Portion{};
  std::vector<Division> divisions(graph.size());
  for (Value value = graph.size() - 1; value >= 0; --value) {
    const std::optional<Portion>& own = wanted[value];
    if (!own) continue;
    const Node& node = graph[value];
    const Division& division = divisions[value] = divide(graph, node, *own, separable, ranks);
    for (int input = 0; input < count_of(node.inputs); ++input) {
      if (is_matrix_input(node, input)) continue;
      const Portion portion = is_view(node)
                                  ? image_of(division.portion, node.type.dims, operand_map(graph, node, 0),
                                             graph[node.inputs[0]].type.dims)
                                  : wanted_of(graph, node, input, division, ranks);
      std::optional<Portion>& so_far = wanted[node.inputs[input]];
      so_far = so_far ? united(*so_far, portion) : portion;
    }
  }
  return divisions;
}

}  // namespace onekernel
