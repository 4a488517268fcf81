// Chooses the `chosen` largest of the prologue's `experts` columns, in argmax's order. It writes their
// columns and then their values, all as float32, and does not use its epilogue.
#pragma once

#include "ops/anchor.h"
#include "ops/layout.h"

namespace onekernel::ops {

struct Route {
  int experts = 0;
  int chosen = 0;
  bool normalises = false;  // the values are divided by their sum

  // A GPU warp takes one token, so this team has one for each of a batch's.
  [[nodiscard]] Tiling tiling() const {
    return {.unit = 2LL * chosen, .team_unit = 2LL * chosen, .most_members = kBatchWidth / kWarps};
  }
  [[nodiscard]] Footprint footprint(Interval /*columns*/) const { return {.inputs = {{0, experts}}}; }
  [[nodiscard]] int scratch_bytes() const { return 0; }
  [[nodiscard]] std::string device_type() const {
    return "Route<" + std::to_string(chosen) + (normalises ? ", true>" : ", false>");
  }
  void run(const cpu::TaskView& task) const;
  bool operator==(const Route&) const = default;
};

}  // namespace onekernel::ops
