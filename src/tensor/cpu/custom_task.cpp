#include "tensor/cpu/custom_task.h"

#include <cstring>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::tensor {
namespace {

// Calls move(in the tensor, in the copy, count) for each run of neighbours in a box, all in bytes.
template <class Move>
void for_runs_of(const Box& box, const Strided& lying, Element element, Move move) {
  const int size = size_of(element);
  const std::int64_t count = size_of(box);
  const std::int64_t run = !box.empty() && lying.strides.back() == 1 ? box.back().size() : 1;
  const std::int64_t start = lying.start_of(box);
  for (std::int64_t i = 0; i < count; i += run) {
    std::int64_t at = start;
    std::int64_t rest = i;
    for (int axis = count_of(box) - 1; axis >= 0; rest /= box[axis--].size())
      at += rest % box[axis].size() * lying.strides[axis];
    move(at * size, i * size, run * size);
  }
}

}  // namespace

void run_custom_task(const Body& body, Interval tiles, std::span<const void* const> operands, void* output,
                     const RunTile& run_tile) {
  const CustomBody& own = custom_of(body);
  const Custom& custom = *own.use.custom;
  require(run_tile != nullptr, "{} has no CPU version", custom.name);
  std::vector<TileBytes> regions(operands.size());
  TileBytes result;
  for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    for (int i = 0; i < count_of(regions); ++i) {
      const Box& box = custom.regions[tile][i];
      regions[i].resize(size_of(box) * size_of(body.operands[i]));
      for_runs_of(box, own.operands[i], body.operands[i], [&](auto there, auto here, auto bytes) {
        std::memcpy(&regions[i][here], static_cast<const std::byte*>(operands[i]) + there, bytes);
      });
    }
    const Box box = box_of_tile(custom, tile);
    result.resize(size_of(box) * size_of(body.output));
    run_tile(own.use, tile, regions, result);
    for_runs_of(box, own.output, body.output, [&](auto there, auto here, auto bytes) {
      std::memcpy(static_cast<std::byte*>(output) + there, &result[here], bytes);
    });
  }
}

}  // namespace onekernel::tensor
