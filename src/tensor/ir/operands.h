// Checks of operands that several of Graph's methods share. Each throws an InputError that names `what`.
#pragma once

#include <string_view>

#include "tensor/ir/graph.h"

namespace onekernel::tensor {

void check_dims(const Type& type, std::string_view what);

// The axis counted from the front.
int checked_axis(const Type& type, int axis, std::string_view what);

Dims broadcast(const Dims& a, const Dims& b, std::string_view what);

}  // namespace onekernel::tensor
