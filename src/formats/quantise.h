// Rounds weights to the nearest that a scaled coding has, without calibration.
#pragma once

#include <span>
#include <string>

#include "formats/packing.h"

namespace onekernel {

// Makes `out` that one row. A group's scale takes its largest magnitude to the largest level. For int4, it
// spreads the codes from the group's least number to its largest, zero included. Throws an InputError that
// names `weight` for a number that is not finite.
void quantise_row(const Packing& packing, DType dtype, std::span<const float> row, CodedRows& out,
                  const std::string& weight);

}  // namespace onekernel
