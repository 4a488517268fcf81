// Spells out a formula as the struct that device/formula.cuh runs.
#pragma once

#include <string>
#include <vector>

#include "ops/program.h"

namespace onekernel::cuda {

// The type in device/dtypes.cuh.
std::string_view device_name(DType dtype);

struct BoundOperand {
  Signature signature;
  bool polled = false;
};

std::string formula_source(std::string_view name, const Formula& formula,
                           const std::vector<BoundOperand>& operands);

}  // namespace onekernel::cuda
