// Output column c is the reduction of the prologue's columns [c * span, (c + 1) * span), in float32. This
// is for reductions that no matmul or attention can take along as a stat.
#pragma once

#include "ir/math.h"
#include "ops/anchor.h"

namespace onekernel::ops {

struct Reduce {
  Reduction reduction = Reduction::sum;
  std::int64_t span = 0;

  // A GPU warp takes one column, and a worker has 8 warps. A wide step's long spans are too many bytes for
  // one worker, so a team divides the tokens.
  [[nodiscard]] Tiling tiling() const {
    return span < 2048 ? Tiling{.least_units = 8} : Tiling{.team_unit = 1};
  }
  [[nodiscard]] Footprint footprint(Interval columns) const {
    return {.inputs = {{columns.begin * span, columns.end * span}}};
  }
  [[nodiscard]] int scratch_bytes() const { return 0; }
  [[nodiscard]] std::string device_type() const {
    return "Reduce<Reduction::" + std::string(name_of(reduction)) + ", " + std::to_string(span) + ">";
  }
  void run(const cpu::TaskView& task) const;
  bool operator==(const Reduce&) const = default;
};

}  // namespace onekernel::ops
