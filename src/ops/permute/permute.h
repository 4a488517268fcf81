// Output column c is the first prologue's column that the second one has at c.
#pragma once

#include "ops/anchor.h"

namespace onekernel::ops {

struct Permute {
  std::int64_t size = 0;

  // As a map's.
  [[nodiscard]] Tiling tiling() const { return {.unit = 32, .least_units = 2}; }
  [[nodiscard]] Footprint footprint(Interval columns) const { return {.inputs = {{0, size}, columns}}; }
  [[nodiscard]] int scratch_bytes() const { return 0; }
  [[nodiscard]] std::string device_type() const { return "Permute"; }
  void run(const cpu::TaskView& task) const;
  bool operator==(const Permute&) const = default;
};

}  // namespace onekernel::ops
