#pragma once

#include <cstdint>
#include <string_view>

namespace onekernel {

// How a value is stored. Arithmetic is always in fp32.
enum class DType : std::uint8_t { bfloat16, float16, float32, int32 };

constexpr int size_of(DType dtype) { return dtype == DType::bfloat16 || dtype == DType::float16 ? 2 : 4; }

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return "bfloat16";
    case DType::float16:
      return "float16";
    case DType::float32:
      return "float32";
    case DType::int32:
      return "int32";
  }
  return "unknown";
}

}  // namespace onekernel
