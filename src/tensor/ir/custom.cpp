#include "tensor/ir/custom.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/check.h"
#include "base/util.h"
#include "tensor/ir/operands.h"
#include "tensor/ir/program.h"

namespace onekernel::tensor {
namespace {

// The name goes into the kernel's source, and so does the user's own text.
void check_code(const Custom& custom) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == ':' || c == '.' || c >= 0x80;
  };
  require(!custom.name.empty() && std::ranges::all_of(custom.name, is_plain),
          "{:?} cannot be the name of an operator", custom.name);
  require(custom.source.find('\0') == std::string::npos, "{}: its CUDA source has a zero byte", custom.name);
}

// Device code counts a region's elements in 32 bits, and a thread may step past the end.
void check_size(const Custom& custom, const Box& box) {
  constexpr std::int64_t kMost = std::int64_t{1} << 30;
  require(size_of(box) <= kMost && std::ranges::all_of(box, [](Interval on) { return on.size() <= kMost; }),
          "{}: a tile or a region has more than {} elements", custom.name, kMost);
}

void check_tiles(const Custom& custom) {
  check_dims(custom.result, custom.name);
  require(custom.tile.size() == custom.result.dims.size() &&
              std::ranges::all_of(custom.tile, [](std::int64_t size) { return size >= 1; }),
          "{}: {} cannot have tiles of {}", custom.name, to_string(custom.result), custom.tile);
  const std::int64_t tiles = count_tiles(custom.result.dims, custom.tile);
  require(tiles <= kMostTiles, "{}: it has {} tiles, and may have {}", custom.name, tiles, kMostTiles);
  require(count_of(custom.regions) == tiles, "{}: it has {} tiles, and regions for {}", custom.name, tiles,
          custom.regions.size());
  if (tiles > 0) check_size(custom, box_of_tile(custom, 0));
}

void check_regions(const Custom& custom, const std::vector<Type>& inputs) {
  const auto is_input = [](const auto& parameter) {
    return std::holds_alternative<Custom::Input>(parameter);
  };
  require(std::ranges::count_if(custom.parameters, is_input) == count_of(inputs), "{} cannot take {} inputs",
          custom.name, inputs.size());
  const auto is_inside = [](Interval on, std::int64_t size) {
    return on.begin >= 0 && on.begin <= on.end && on.end <= size;
  };
  for (int tile = 0; tile < count_of(custom.regions); ++tile) {
    const std::vector<Box>& boxes = custom.regions[tile];
    require(boxes.size() == inputs.size(), "{}: tile {} has {} regions for {} inputs", custom.name, tile,
            boxes.size(), inputs.size());
    for (int i = 0; i < count_of(inputs); ++i) {
      if (!std::ranges::equal(boxes[i], inputs[i].dims, is_inside))
        fail<InputError>("{}: the region of tile {} is not inside input {}, which is {}", custom.name, tile,
                         i, to_string(inputs[i]));
      check_size(custom, boxes[i]);
    }
  }
}

}  // namespace

std::int64_t count_tiles(const Dims& dims, const Dims& tile) {
  std::int64_t count = 1;
  for (int axis = 0; axis < count_of(dims); ++axis) count *= ceil_div(dims[axis], tile[axis]);
  return count;
}

Box box_of_tile(const Custom& custom, std::int64_t tile) {
  const Dims& dims = custom.result.dims;
  Box box(dims.size());
  for (int axis = count_of(dims) - 1; axis >= 0; --axis) {
    const std::int64_t count = ceil_div(dims[axis], custom.tile[axis]);
    const std::int64_t begin = tile % count * custom.tile[axis];
    box[axis] = {begin, std::min(begin + custom.tile[axis], dims[axis])};
    tile /= count;
  }
  return box;
}

std::int64_t size_of(const Box& box) {
  std::int64_t size = 1;
  for (const Interval on : box) size *= on.size();
  return size;
}

std::int64_t Strided::start_of(const Box& box) const {
  std::int64_t start = offset;
  for (int axis = 0; axis < count_of(box); ++axis) start += box[axis].begin * strides[axis];
  return start;
}

Interval Strided::span_of(const Box& box) const {
  Interval span{start_of(box), start_of(box) + 1};
  for (int axis = 0; axis < count_of(box); ++axis)
    (strides[axis] < 0 ? span.begin : span.end) += (box[axis].size() - 1) * strides[axis];
  return span;
}

const CustomBody& custom_of(const Body& body) {
  if (!body.custom) fail<InternalError>("a {} body has no custom operator", name_of(body.kind));
  return *body.custom;
}

Value Graph::custom(std::shared_ptr<const Custom> custom, std::vector<Value> inputs) {
  std::vector<Type> types;
  types.reserve(inputs.size());
  for (const Value input : inputs) types.push_back((*this)[input].type);
  check_code(*custom);
  check_tiles(*custom);
  check_regions(*custom, types);
  // No stage can store an empty value, and its regions read nothing of this one either.
  for (int i = 0; i < count_of(inputs); ++i)
    if (types[i].size() == 0) inputs[i] = constant(0.0F, {types[i].element, Dims(types[i].rank(), 1)});
  const int index = intern(customs_, custom);
  return add(prim::Custom{index, std::move(custom)}, std::move(inputs), customs_[index]->result);
}

}  // namespace onekernel::tensor
