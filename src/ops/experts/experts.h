// A matmul whose matrices each token chooses. The first prologue is its input: `depth` columns for each
// choice, or for all of them. The second is the choices. The output has `columns` columns for each.
//
// All workers are one team. The experts that any token of the step has chosen are laid end to end, and each
// member takes an equal share of their tiles. So an expert is read once, and no other is read at all.
#pragma once

#include "base/util.h"
#include "ops/anchor.h"
#include "ops/layout.h"

namespace onekernel::ops {

struct Experts {
  int experts = 0;
  int chosen = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  int arms = 1;  // as in Matmul
  bool shares_input = false;
  // The routed stage before it, if any, has other choices. So on a GPU its loads wait until its tasks have
  // read these.
  bool opens_route = false;

  // Of one expert's matrix.
  [[nodiscard]] std::int64_t tiles() const { return ceil_div(columns * arms, kTileRows); }

  [[nodiscard]] Tiling tiling() const { return {.unit = chosen * columns, .takes_all_workers = true}; }
  [[nodiscard]] Footprint footprint(Interval /*columns*/) const {
    return {.inputs = {{0, shares_input ? depth : chosen * depth}, {0, chosen}}};
  }
  [[nodiscard]] int scratch_bytes() const { return kMatmulScratchBytes + kChoicesBytes; }
  [[nodiscard]] std::string device_type() const;
  void run(const cpu::TaskView& task) const;
  bool operator==(const Experts&) const = default;
};

}  // namespace onekernel::ops
