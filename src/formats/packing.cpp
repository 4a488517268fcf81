#include "formats/packing.h"

#include "base/check.h"
#include "base/util.h"
#include "formats/lossless.h"
#include "formats/scaled.h"

namespace onekernel {

Span span_of(const Packing& packing, DType dtype) {
  if (packing.is_plain()) return {0, kTileRows * kBlockColumns * size_of(dtype)};
  if (packing.is_lossless()) return lossless_span(packing.patches);
  return scaled_span(packing.coding == Coding::fp8 ? 8 : 4, packing.group,
                     (packing.coding == Coding::int4 ? 2 : 1) * size_of(dtype));
}

std::int64_t tile_bytes(const Packing& packing, DType dtype, std::int64_t columns) {
  return span_of(packing, dtype).tile_bytes(ceil_div(columns, kBlockColumns));
}

std::string device_type(const Packing& packing) {
  switch (packing.coding) {
    case Coding::fp8:
      return fmt::format("Fp8<AnchorType, {}>", packing.group);
    case Coding::int4:
      return fmt::format("Int4<AnchorType, {}>", packing.group);
    case Coding::fp4:
      return fmt::format("Fp4<AnchorType, {}>", packing.group);
    case Coding::lossless:
      return fmt::format("Lossless<{}>", packing.patches);
    case Coding::plain:
      break;
  }
  return "Plain";
}

void unpack_tile(const Packing& packing, DType dtype, std::int64_t columns, const std::byte* tile,
                 float* out) {
  if (packing.is_lossless()) return unpack_lossless(packing.patches, columns, tile, out);
  unpack_scaled(packing, dtype, columns, tile, out);
}

}  // namespace onekernel
