// A custom operator for tests, of two inputs of any ranks and a number. It picks elements from its regions.
#pragma once

#include "support/random.h"
#include "tensor/cpu/custom_task.h"

namespace onekernel::testing {

// With random tiles and regions. The inputs have the result's element type.
std::shared_ptr<tensor::Custom> random_picker(Random& random, const tensor::Type& result, const Dims& first,
                                              const Dims& second);

// Which input gives element `i` of a tile, and which element of its region. An empty region gives 0.
struct Pick {
  int input;
  std::optional<std::int64_t> element;
};
Pick pick_for(const tensor::Custom& picker, std::int64_t tile, std::int64_t i);

// Its CPU version.
void run_picker(const tensor::prim::Custom& use, std::int64_t tile,
                const std::vector<tensor::TileBytes>& regions, tensor::TileBytes& result);

}  // namespace onekernel::testing
