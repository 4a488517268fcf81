#pragma once

#include <string>
#include <string_view>

#include "onekernel/graph.h"

namespace onekernel {

std::string_view name_of(const Primitive& primitive);

// Such as `bfloat16[tokens, 16, 128]`.
std::string to_string(const Type& type);

}  // namespace onekernel
