// A custom operator, at one set of sizes: the user's code, and the regions that it says each tile reads.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/index_map.h"
#include "tensor/ir/graph.h"

namespace onekernel::tensor {

// Each has an entry in the plan and in the kernel's tables.
constexpr std::int64_t kMostTiles = 1 << 16;

// An interval on each axis of a tensor.
using Box = std::vector<Interval>;

struct Custom {
  // Stands for the next input among the parameters.
  struct Input {};

  std::string name;    // such as example::running_median.default
  std::string source;  // CUDA that defines run(output, parameters...)
  std::vector<std::variant<Input, Number>> parameters;
  Type result;
  // The result is cut into tiles of these sizes, smaller at its edges, which count in row-major order.
  Dims tile;
  // For each tile, what it reads of each input.
  std::vector<std::vector<Box>> regions;
};

std::int64_t count_tiles(const Dims& dims, const Dims& tile);
Box box_of_tile(const Custom& custom, std::int64_t tile);
std::int64_t size_of(const Box& box);

// Where a value's elements lie in a tensor.
struct Strided {
  std::int64_t offset = 0;
  Dims strides;  // which may be negative

  // Of the box's first element.
  [[nodiscard]] std::int64_t start_of(const Box& box) const;
  // The least that holds all of a box, which is not empty.
  [[nodiscard]] Interval span_of(const Box& box) const;
  bool operator==(const Strided&) const = default;
};

// What only a custom stage's body has.
struct CustomBody {
  prim::Custom use;
  Strided output;
  std::vector<Strided> operands;
  std::int64_t elements_a_tile = 0;  // read and written, on average

  bool operator==(const CustomBody&) const = default;
};

}  // namespace onekernel::tensor
