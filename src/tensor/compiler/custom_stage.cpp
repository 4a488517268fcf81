#include "tensor/compiler/custom_stage.h"

#include <algorithm>

#include "base/util.h"

namespace onekernel::tensor {
namespace {

struct Lying {
  int tensor = 0;
  Strided at;
};

// The same elements in the same order. Only axes of size 1 can change, unless there are no gaps.
std::optional<Lying> with_dims(Lying lying, const Dims& from, const Dims& to) {
  Dims sizes;
  Dims steps;
  for (int axis = 0; axis < count_of(from); ++axis) {
    if (from[axis] == 1) continue;
    sizes.push_back(from[axis]);
    steps.push_back(lying.at.strides[axis]);
  }
  lying.at.strides = dense_strides(to);
  if (steps == dense_strides(sizes)) return lying;
  for (int axis = 0, next = 0; axis < count_of(to); ++axis) {
    if (to[axis] == 1) continue;
    if (to[axis] != sizes[next]) return std::nullopt;
    lying.at.strides[axis] = steps[next++];
  }
  return lying;
}

std::optional<Lying> find_lying(const Storage& storage, Value value) {
  const Node& node = storage.graph[value];
  if (const Place* place = storage.find(value)) {
    if (place->over) return std::nullopt;
    return with_dims({place->tensor, {0, place->strides}}, place->type.dims, node.type.dims);
  }
  if (!is_view(node)) return std::nullopt;
  const std::optional<Lying> under = find_lying(storage, node.inputs[0]);
  if (!under) return std::nullopt;
  const auto* view = node.as<prim::View>();
  if (!view) return with_dims(*under, storage.graph[node.inputs[0]].type.dims, node.type.dims);
  Lying lying{under->tensor, {under->at.offset, {}}};
  for (int axis = 0; axis < count_of(view->origin); ++axis)
    lying.at.offset += view->origin[axis] * under->at.strides[axis];
  for (const auto [axis, step] : view->walks)
    lying.at.strides.push_back(step == 0 ? 0 : step * under->at.strides[axis]);
  return lying;
}

}  // namespace

StageWriter::Finished write_custom_stage(const Storage& storage, const Node& node, const Place& output) {
  const prim::Custom& use = *node.as<prim::Custom>();
  const std::int64_t tiles = count_of(use.custom->regions);
  StageWriter::Finished stage{
      {.kind = Kind::custom, .extents = {{tiles, 1, 1, 1}}, .output = output.type.element},
      {},
      output.tensor};
  CustomBody body{.use = use, .elements_a_tile = node.type.size()};
  body.output.strides = output.strides;
  for (const Value input : node.inputs) {
    std::optional<Lying> lying = find_lying(storage, input);
    if (!lying) {
      const Place aside = storage.copy(input);
      lying = {aside.tensor, {0, aside.strides}};
    }
    stage.operands.push_back(lying->tensor);
    stage.body.operands.push_back(storage.graph[input].type.element);
    body.operands.push_back(std::move(lying->at));
  }
  for (const std::vector<Box>& boxes : use.custom->regions)
    for (const Box& box : boxes) body.elements_a_tile += size_of(box);
  body.elements_a_tile /= tiles;
  stage.body.custom = std::move(body);
  return stage;
}

void add_custom_regions(const CustomBody& body, Task& task) {
  const Custom& custom = *body.use.custom;
  for (int operand = 0; operand < count_of(body.operands); ++operand) {
    std::vector<Interval> spans;
    for (std::int64_t tile = task.rows.begin; tile < task.rows.end; ++tile)
      if (const Box& box = custom.regions[tile][operand]; size_of(box) > 0)
        spans.push_back(body.operands[operand].span_of(box));
    for (const Interval& span : joined(std::move(spans))) task.reads.push_back({operand, span});
  }
  Interval written = body.output.span_of(box_of_tile(custom, task.rows.begin));
  for (std::int64_t tile = task.rows.begin + 1; tile < task.rows.end; ++tile) {
    const Interval span = body.output.span_of(box_of_tile(custom, tile));
    written = {std::min(written.begin, span.begin), std::max(written.end, span.end)};
  }
  task.writes = {{0, written}};
}

}  // namespace onekernel::tensor
