// Argmax takes two stages, so that many workers share a long row. Neither uses its epilogue. Of equal
// values the first wins, and NaN counts as largest.
#pragma once

#include <algorithm>

#include "ops/anchor.h"
#include "ops/layout.h"

namespace onekernel::ops {

// For part p of kArgmaxPart prologue columns, writes two float32 columns: 2p is the part's largest value
// and 2p + 1 the column that it is in.
struct ArgmaxParts {
  // A float32 holds every column index up to here.
  static constexpr std::int64_t kMaxColumns = 1 << 24;

  std::int64_t columns = 0;  // of the prologue

  [[nodiscard]] Tiling tiling() const { return {.unit = 2}; }
  [[nodiscard]] Footprint footprint(Interval pairs) const {
    return {.inputs = {{pairs.begin / 2 * kArgmaxPart, std::min(pairs.end / 2 * kArgmaxPart, columns)}}};
  }
  [[nodiscard]] int scratch_bytes() const { return 0; }
  [[nodiscard]] std::string device_type() const { return "ArgmaxParts"; }
  void run(const cpu::TaskView& task) const;
  bool operator==(const ArgmaxParts&) const = default;
};

// The prologue is those pairs. Writes the winner's column as one int32.
struct ArgmaxMerge {
  std::int64_t parts = 0;

  [[nodiscard]] Tiling tiling() const { return {}; }
  [[nodiscard]] Footprint footprint(Interval /*columns*/) const { return {.inputs = {{0, 2 * parts}}}; }
  [[nodiscard]] int scratch_bytes() const { return 0; }
  [[nodiscard]] std::string device_type() const { return "ArgmaxMerge"; }
  void run(const cpu::TaskView& task) const;
  bool operator==(const ArgmaxMerge&) const = default;
};

}  // namespace onekernel::ops
