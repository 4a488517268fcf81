#include "ir/views.h"

#include "base/util.h"

namespace onekernel {
namespace {

// The columns under one index of the axes before `axis`.
std::int64_t columns_from(const Type& type, int axis) {
  std::int64_t columns = 1;
  for (int i = axis; i < count_of(type.dims); ++i) columns *= type.dims[i];
  return columns;
}

IndexMap broadcast_map(const Type& result, const Type& operand) {
  if (operand.columns() == result.columns()) return {};
  const int skipped = count_of(result.dims) - count_of(operand.dims);
  Reindex reindex;
  for (int axis = 0; axis < count_of(operand.dims); ++axis) {
    if (operand.dims[axis] == 1) continue;
    const bool outermost = columns_from(result, axis + skipped) == result.columns();
    reindex.digits.push_back({.divisor = columns_from(result, axis + skipped + 1),
                              .modulus = outermost ? 0 : operand.dims[axis],
                              .stride = columns_from(operand, axis + 1)});
  }
  return IndexMap{}.then(reindex);
}

IndexMap view_map(const Type& result, const prim::View& view) {
  Reindex reindex{view.offset, {}};
  for (int axis = 0; axis < count_of(result.dims); ++axis) {
    if (result.dims[axis] == 1 || view.strides[axis] == 0) continue;
    const bool outermost = columns_from(result, axis) == result.columns();
    reindex.digits.push_back({.divisor = columns_from(result, axis + 1),
                              .modulus = outermost ? 0 : result.dims[axis],
                              .stride = view.strides[axis]});
  }
  return IndexMap{}.then(reindex);
}

// Takes rows of `from` columns to rows of `to` columns, `offset` further on.
Reindex change_pitch(std::int64_t columns, std::int64_t from, std::int64_t to, std::int64_t offset) {
  if (from == columns || from == to) return {offset, {Digit{}}};
  return {offset, {{.divisor = from, .stride = to}, {.modulus = from}}};
}

// The columns of a concat's row that its first `parts` parts fill.
std::int64_t part_start(const Graph& graph, const Node& concat, int parts) {
  std::int64_t start = 0;
  for (int i = 0; i < parts; ++i)
    start += columns_from(graph[concat.inputs[i]].type, concat.as<prim::Concat>()->axis);
  return start;
}

IndexMap concat_map(const Graph& graph, const Node& node, int axis, int part) {
  const std::int64_t row = columns_from(node.type, axis);
  const std::int64_t size = columns_from(graph[node.inputs[part]].type, axis);
  // With rows a whole number of parts long, one remainder wraps every column into the part.
  const std::int64_t padded = round_up(row, size);
  Reindex wrap{0, {{.shift = (padded - part_start(graph, node, part)) % size, .modulus = size}}};
  if (row != node.type.columns()) wrap.digits.push_back({.divisor = padded, .stride = size});
  return IndexMap{}.then(change_pitch(node.type.columns(), row, padded, 0)).then(wrap);
}

}  // namespace

bool is_pointwise(const Node& node) {
  return node.as<prim::Elementwise>() || node.as<prim::Cast>() || node.as<prim::Reshape>() ||
         node.as<prim::Transpose>() || node.as<prim::Slice>() || node.as<prim::Concat>() ||
         node.as<prim::View>();
}

IndexMap operand_map(const Graph& graph, const Node& node, int operand) {
  const Type& from = graph[node.inputs[operand]].type;
  if (node.as<prim::Elementwise>()) return broadcast_map(node.type, from);
  if (const auto* concat = node.as<prim::Concat>()) return concat_map(graph, node, concat->axis, operand);
  if (const auto* view = node.as<prim::View>()) return view_map(node.type, *view);
  if (const auto* slice = node.as<prim::Slice>())
    return IndexMap{}.then(change_pitch(node.type.columns(), columns_from(node.type, slice->axis),
                                        columns_from(from, slice->axis),
                                        slice->begin * columns_from(from, slice->axis + 1)));
  if (node.as<prim::Transpose>() && from.dims.size() == 3)
    return view_map(node.type, {{from.dims[1] * from.dims[2], 1, from.dims[2]}, 0});
  if (node.as<prim::Transpose>())
    return IndexMap{}.then(
        {0, {{.divisor = from.dims[0]}, {.modulus = from.dims[0], .stride = from.dims[1]}}});
  return {};
}

PartTest part_test(const Graph& graph, const Node& concat, int part) {
  const std::int64_t row = columns_from(concat.type, concat.as<prim::Concat>()->axis);
  return {IndexMap{}.then({0, {{.modulus = row == concat.type.columns() ? 0 : row}}}),
          part_start(graph, concat, part + 1)};
}

}  // namespace onekernel
