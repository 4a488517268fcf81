// What every back end asks of a call's addresses.
#pragma once

#include <span>

#include "tensor/ir/program.h"

namespace onekernel::tensor {

// Throws an InputError unless there is one for each argument, at which its elements can lie.
void check_arguments(const Program& program, std::span<void* const> arguments);

}  // namespace onekernel::tensor
