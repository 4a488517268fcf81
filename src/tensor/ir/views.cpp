// The primitives that only rearrange elements.
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "base/check.h"
#include "base/util.h"
#include "tensor/ir/graph.h"
#include "tensor/ir/operands.h"

namespace onekernel::tensor {
namespace {

std::vector<Walk> straight(int rank) {
  std::vector<Walk> walks(rank);
  for (int axis = 0; axis < rank; ++axis) walks[axis] = {axis, 1};
  return walks;
}

bool stays_inside(const Type& from, const Dims& dims, const prim::View& view) {
  for (int axis = 0; axis < from.rank(); ++axis)
    if (view.origin[axis] < 0 || view.origin[axis] >= from.dims[axis]) return false;
  Dims least = view.origin;
  Dims most = view.origin;
  for (int i = 0; i < count_of(dims); ++i) {
    const auto [axis, step] = view.walks[i];
    if (step == 0) continue;
    if (axis < 0 || axis >= from.rank()) return false;
    if (const std::int64_t longest = from.dims[axis] / (dims[i] - 1); step > longest || step < -longest)
      return false;
    (step < 0 ? least : most)[axis] += step * (dims[i] - 1);
    if (least[axis] < 0 || most[axis] >= from.dims[axis]) return false;
  }
  return true;
}

// Whether the view keeps every element in its row-major place.
bool only_reshapes(const Type& from, const Dims& dims, const prim::View& view) {
  if (product(dims) != from.size()) return false;
  const Dims before = dense_strides(from.dims);
  const Dims after = dense_strides(dims);
  for (int i = 0; i < count_of(dims); ++i)
    if (const auto [axis, step] = view.walks[i];
        dims[i] > 1 && (step <= 0 || step * before[axis] != after[i]))
      return false;
  return true;
}

prim::View composed(const prim::View& inner, prim::View outer) {
  Dims origin = inner.origin;
  for (int axis = 0; axis < count_of(inner.walks); ++axis)
    if (const Walk& walk = inner.walks[axis]; walk.step != 0)
      origin[walk.axis] += walk.step * outer.origin[axis];
  for (Walk& walk : outer.walks)
    if (walk.step != 0) walk = {inner.walks[walk.axis].axis, inner.walks[walk.axis].step * walk.step};
  return {std::move(outer.walks), std::move(origin)};
}

}  // namespace

Value Graph::reshape(Value x, Dims dims) {
  const Node& node = (*this)[x];
  Type type{node.type.element, std::move(dims)};
  check_dims(type, "reshape");
  if (type == node.type) return x;
  require(type.size() == node.type.size(), "reshape: {} cannot become {}", node.type.dims, type.dims);
  if (const auto* known = node.as<prim::Constant>()) return constant(known->value, std::move(type));
  if (node.as<prim::Reshape>()) return reshape(node.inputs[0], std::move(type.dims));
  return add(prim::Reshape{}, {x}, std::move(type));
}

Value Graph::view(Value x, Dims dims, std::vector<Walk> walks, Dims origin) {
  const Node& node = (*this)[x];
  Type type{node.type.element, std::move(dims)};
  check_dims(type, "view");
  require(count_of(walks) == type.rank() && count_of(origin) == node.type.rank(),
          "view: {} of {} needs a walk for each new axis, and an origin on each old one", type.dims,
          node.type.dims);
  if (type.size() == 0) return constant(0.0F, std::move(type));
  for (int axis = 0; axis < type.rank(); ++axis)
    if (type.dims[axis] == 1 || walks[axis].step == 0) walks[axis] = {};
  prim::View view{std::move(walks), std::move(origin)};
  require(stays_inside(node.type, type.dims, view), "view: {} from {} on reaches outside {}", type.dims,
          view.origin, node.type.dims);
  if (const auto* known = node.as<prim::Constant>()) return constant(known->value, std::move(type));
  if (const auto* inner = node.as<prim::View>()) {
    view = composed(*inner, std::move(view));
    return this->view(node.inputs[0], std::move(type.dims), std::move(view.walks), std::move(view.origin));
  }
  if (only_reshapes(node.type, type.dims, view)) return reshape(x, std::move(type.dims));
  return add(std::move(view), {x}, std::move(type));
}

Value Graph::permute(Value x, const std::vector<int>& axes) {
  const Type& from = (*this)[x].type;
  Dims dims;
  std::vector<Walk> walks;
  for (const int axis : axes) {
    walks.push_back({checked_axis(from, axis, "permute"), 1});
    dims.push_back(from.dims[walks.back().axis]);
  }
  require(std::ranges::is_permutation(walks, straight(from.rank())),
          "permute: {} is no order of the axes of {}", axes, from.dims);
  return view(x, std::move(dims), std::move(walks), Dims(from.rank()));
}

Value Graph::expand(Value x, const Dims& dims) {
  const Type& from = (*this)[x].type;
  if (from.dims == dims) return x;
  require(broadcast(from.dims, dims, "expand") == dims, "expand: {} cannot become {}", from.dims, dims);
  std::vector<Walk> walks(dims.size());
  for (int axis = 0; axis < from.rank(); ++axis)
    if (from.dims[axis] != 1) walks[count_of(dims) - from.rank() + axis] = {axis, 1};
  return view(x, dims, std::move(walks), Dims(from.rank()));
}

Value Graph::slice(Value x, int axis, std::int64_t begin, std::int64_t count, std::int64_t step) {
  const Type& from = (*this)[x].type;
  axis = checked_axis(from, axis, "slice");
  Dims dims = from.dims;
  std::vector<Walk> walks = straight(from.rank());
  Dims origin(from.rank());
  dims[axis] = count;
  walks[axis].step = step;
  origin[axis] = begin;
  return view(x, std::move(dims), std::move(walks), std::move(origin));
}

Value Graph::concat(const std::vector<Value>& parts, int axis) {
  require(!parts.empty(), "concat: there are no parts");
  Type type = (*this)[parts[0]].type;
  axis = checked_axis(type, axis, "concat");
  type.dims[axis] = 0;
  std::vector<Value> filled;
  for (const Value part : parts) {
    Type fitted = (*this)[part].type;
    if (fitted.rank() == type.rank()) fitted.dims[axis] = type.dims[axis];
    require(fitted == type, "concat: {} and {} differ beside axis {}", to_string(nodes_[parts[0]].type),
            to_string(nodes_[part].type), axis);
    type.dims[axis] += nodes_[part].type.dims[axis];
    check_dims(type, "concat");
    if (nodes_[part].type.size() > 0) filled.push_back(part);
  }
  return filled.size() == 1 ? filled[0] : add(prim::Concat{axis}, std::move(filled), std::move(type));
}

}  // namespace onekernel::tensor
