// A plain map: the epilogue is all there is.
#pragma once

#include "ops/anchor.h"

namespace onekernel::ops {

struct Map {
  // A GPU thread stores two columns, and a worker has 256 threads.
  [[nodiscard]] Tiling tiling() const { return {.unit = 32, .least_units = 16}; }
  [[nodiscard]] Footprint footprint(Interval /*columns*/) const { return {}; }
  [[nodiscard]] int scratch_bytes() const { return 0; }
  [[nodiscard]] std::string device_type() const { return "Map"; }
  void run(const cpu::TaskView& task) const;
  bool operator==(const Map&) const = default;
};

}  // namespace onekernel::ops
