#include <algorithm>

#include "base/util.h"
#include "compiler/compression.h"
#include "formats/lossless.h"

namespace onekernel {
namespace {

std::int64_t bytes_as(const Tensor& matrix, const Packing& packing) {
  return ceil_div(matrix.rows, kTileRows) * tile_pitch(tile_bytes(packing, matrix.dtype, matrix.columns));
}

Packing packing_with(const Tensor& matrix, int needed, int room) {
  const Packing lossless{.coding = Coding::lossless, .patches = room};
  return needed <= room && bytes_as(matrix, lossless) < bytes_as(matrix, {}) ? lossless : Packing{};
}

}  // namespace

void fit_patches(Plan& plan, const Compression& compression) {
  Program& program = plan.program;
  std::vector<Tensor>& tensors = program.tensors;
  if (std::ranges::none_of(tensors, &Packing::is_lossless, &Tensor::packing)) return;
  const std::vector<int> needed = compression.survey && compression.weights != nullptr
                                      ? compression.survey(plan, *compression.weights)
                                      : std::vector(tensors.size(), kUsualPatches);
  const int room = std::ranges::min(kPatchRooms, {}, [&](int tried) {
    std::int64_t bytes = 0;
    for (int i = 0; i < count_of(tensors); ++i)
      if (tensors[i].packing.is_lossless())
        bytes += bytes_as(tensors[i], packing_with(tensors[i], needed[i], tried));
    return bytes;
  });
  for (int i = 0; i < count_of(tensors); ++i)
    if (tensors[i].packing.is_lossless()) tensors[i].packing = packing_with(tensors[i], needed[i], room);

  std::vector<Body> bodies;
  for (Stage& stage : program.stages) {
    Body body = program.bodies[stage.body];
    if (stage.matrix >= 0) body.packing = tensors[stage.matrix].packing;
    stage.body = intern(bodies, std::move(body));
  }
  program.bodies = std::move(bodies);
}

}  // namespace onekernel
