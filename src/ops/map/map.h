// A plain map: the epilogue is all there is.
#pragma once

#include "ops/anchor.h"

namespace onekernel::ops {

struct Map {
  // A GPU warp stores 64 columns of a token. With more, a wide step's tokens would wait for each other.
  [[nodiscard]] Tiling tiling() const { return {.unit = 32, .least_units = 2}; }
  [[nodiscard]] Footprint footprint(Interval /*columns*/) const { return {}; }
  [[nodiscard]] int scratch_bytes() const { return 0; }
  [[nodiscard]] std::string device_type() const { return "Map"; }
  void run(const cpu::TaskView& task) const;
  bool operator==(const Map&) const = default;
};

}  // namespace onekernel::ops
