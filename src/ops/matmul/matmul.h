// One prologue of `depth` columns, rounded to the matrix's dtype, times the stage's packed matrix. Output
// column c has `arms` results: the products with the matrix's rows c * arms and up.
#pragma once

#include "ops/anchor.h"
#include "ops/layout.h"

namespace onekernel::ops {

struct Matmul {
  static constexpr int kMaxArms = 2;

  std::int64_t depth = 0;
  int arms = 1;

  [[nodiscard]] Tiling tiling() const { return {.unit = kTileRows / arms}; }
  [[nodiscard]] Footprint footprint(Interval /*columns*/) const { return {.inputs = {{0, depth}}}; }
  [[nodiscard]] int scratch_bytes() const { return kMatmulScratchBytes; }
  [[nodiscard]] std::string device_type() const { return "Matmul<" + std::to_string(arms) + ">"; }
  void run(const cpu::TaskView& task) const;
  bool operator==(const Matmul&) const = default;
};

}  // namespace onekernel::ops
