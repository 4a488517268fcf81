// Conversions between the storage dtypes. Rounding is to nearest even, and NaN stays NaN.
#pragma once

#include <cstdint>

#include "onekernel/dtype.h"

namespace onekernel {

// Converts `count` elements. Neither side needs to be aligned. Equal dtypes are copied bit for bit.
void convert(const void* from, DType from_dtype, void* to, DType to_dtype, std::int64_t count);

// The nearest value that `dtype` can hold.
float round_to(DType dtype, float value);

}  // namespace onekernel
