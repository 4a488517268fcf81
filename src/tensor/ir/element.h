// The types of a tensor's elements. Floats are computed in float32, and the others in int64.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

#include "onekernel/dtype.h"

namespace onekernel::tensor {

enum class Element : std::uint8_t { boolean, uint8, int8, int16, int32, int64, bfloat16, float16, float32 };
constexpr int kElements = static_cast<int>(Element::float32) + 1;

constexpr bool is_float(Element element) { return element >= Element::bfloat16; }

constexpr int size_of(Element element) {
  constexpr std::array<int, kElements> kSizes = {1, 1, 1, 2, 4, 8, 2, 2, 4};
  return kSizes.at(static_cast<std::size_t>(element));
}

constexpr std::string_view name_of(Element element) {
  constexpr std::array<std::string_view, kElements> kNames = {
      "boolean", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float16", "float32"};
  return kNames.at(static_cast<std::size_t>(element));
}

// Of a float.
constexpr DType dtype_of(Element element) {
  if (element == Element::float32) return DType::float32;
  return element == Element::float16 ? DType::float16 : DType::bfloat16;
}

// An element's value, as it is computed with.
using Number = std::variant<std::int64_t, float>;

// As a cast does it: floats round to nearest even or go towards zero, and integers wrap.
Number converted(Number number, Element to);

// By bits, since the two zeros differ and NaN is itself.
bool identical(Number a, Number b);

}  // namespace onekernel::tensor
