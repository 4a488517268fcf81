#pragma once

#include <string>
#include <string_view>

#include "onekernel/graph.h"

namespace onekernel {

std::string_view name_of(const Primitive& primitive);

// Such as `bfloat16[tokens, 16, 128]`.
std::string to_string(const Type& type);

// Such as " as int4 in groups of 128", or nothing for plain weights.
std::string suffix_of(const WeightFormat& format);

}  // namespace onekernel
