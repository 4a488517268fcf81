// Where a plan lies in the GPU's one allocation. Each model has its layout, and then a workspace that its
// kernels share, since they never run at once.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/plan.h"

namespace onekernel::cuda {

class MemoryMap {
 public:
  // For steps of up to `most_rows`.
  MemoryMap(const Plan& plan, int most_rows);

  [[nodiscard]] std::int64_t bytes() const { return starts_.back(); }
  [[nodiscard]] std::int64_t start(int model) const { return starts_[model]; }
  [[nodiscard]] std::int64_t workspace(int model) const;
  // In the kernel whose steps have so many rows: kMaxWidth, or kBatchWidth.
  [[nodiscard]] std::int64_t offset_of(int model, int rows, int tensor) const;

 private:
  const Plan* plan_;
  std::vector<std::int64_t> starts_{0};
};

// Where each stage's part of the workspace begins in the step kernel, and then where the last one ends.
std::vector<std::int64_t> exchange_offsets(const Program& program);

}  // namespace onekernel::cuda
