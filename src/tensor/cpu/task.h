#pragma once

#include <span>

#include "ops/cpu/scratch.h"
#include "tensor/ir/program.h"

namespace onekernel::tensor {

// Runs a body over a box of its loops. Returns false if a Checked term was out of bounds.
bool run_task(const Body& body, const PerLoop<Interval>& box, std::span<const void* const> operands,
              void* output, cpu::Scratch& scratch);

}  // namespace onekernel::tensor
