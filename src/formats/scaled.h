// fp8, int4 and fp4 on the host. scaled.cuh has the other half.
#pragma once

#include <string>

#include "formats/packing.h"

namespace onekernel {

// E4M3 and E2M1.
struct SmallFloat {
  int mantissa_bits;
  int bias;
  int sign_bit;
  float largest;
};
constexpr SmallFloat small_float(Coding coding) {
  return coding == Coding::fp8 ? SmallFloat{3, 7, 7, 448} : SmallFloat{1, 1, 3, 6};
}

// What a scale is once it is packed.
float rounded_scale(Coding coding, DType dtype, float scale);

// Puts row `from` of `rows` in row `to` of a tile that began as zeros. Throws an InputError that names
// `weight` for a code or a scale that is no finite number.
void pack_scaled(const Packing& packing, DType dtype, std::int64_t columns, const CodedRows& rows,
                 std::int64_t from, std::byte* tile, int to, const std::string& weight);

void unpack_scaled(const Packing& packing, DType dtype, std::int64_t columns, const std::byte* tile,
                   float* out);

}  // namespace onekernel
