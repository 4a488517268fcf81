// A custom stage's tasks on the CPU. The user's code sees only copies, so it can touch nothing else.
#pragma once

#include <functional>
#include <span>

#include "tensor/ir/program.h"

namespace onekernel::tensor {

// A tile or a region, row-major.
using TileBytes = std::vector<std::byte>;

// The CPU versions of a graph's custom operators. It fills in `result`, which has the tile's size. Several
// threads call it at once, and what it throws ends the call.
using RunTile = std::function<void(const prim::Custom& use, std::int64_t tile,
                                   const std::vector<TileBytes>& regions, TileBytes& result)>;

void run_custom_task(const Body& body, Interval tiles, std::span<const void* const> operands, void* output,
                     const RunTile& run_tile);

}  // namespace onekernel::tensor
