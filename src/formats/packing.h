// How one packed matrix lies in memory. The rest of the compiler knows a format only by its span.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "formats/span.h"
#include "onekernel/dtype.h"
#include "onekernel/format.h"

namespace onekernel {

struct Packing {
  Coding coding = Coding::plain;
  int group = 0;    // as in WeightFormat
  int patches = 0;  // lossless: the most in a span

  [[nodiscard]] bool is_plain() const { return coding == Coding::plain; }
  [[nodiscard]] bool is_lossless() const { return coding == Coding::lossless; }
  bool operator==(const Packing&) const = default;
};

Span span_of(const Packing& packing, DType dtype);

// Without the padding up to tile_pitch().
std::int64_t tile_bytes(const Packing& packing, DType dtype, std::int64_t columns);

// A type from this folder's device headers.
std::string device_type(const Packing& packing);

// Turns a tile that is not plain into a plain one of float32, whose numbers `dtype` holds exactly. Its
// padding is finite.
void unpack_tile(const Packing& packing, DType dtype, std::int64_t columns, const std::byte* tile,
                 float* out);

}  // namespace onekernel
