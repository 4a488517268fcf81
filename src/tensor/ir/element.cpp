#include "tensor/ir/element.h"

#include <bit>

#include "base/convert.h"
#include "tensor/ir/scalar.h"

namespace onekernel::tensor {

Number converted(Number number, Element to) {
  const float* real = std::get_if<float>(&number);
  const auto as_float = [&] { return real ? *real : static_cast<float>(std::get<std::int64_t>(number)); };
  const auto as_integer = [&] { return real ? scalar::to_integer(*real) : std::get<std::int64_t>(number); };
  switch (to) {
    case Element::boolean:
      return std::int64_t{as_float() != 0 ? 1 : 0};
    case Element::uint8:
      return std::int64_t{static_cast<std::uint8_t>(as_integer())};
    case Element::int8:
      return std::int64_t{static_cast<std::int8_t>(as_integer())};
    case Element::int16:
      return std::int64_t{static_cast<std::int16_t>(as_integer())};
    case Element::int32:
      return std::int64_t{static_cast<std::int32_t>(as_integer())};
    case Element::int64:
      return std::int64_t{as_integer()};
    case Element::bfloat16:
    case Element::float16:
      return round_to(dtype_of(to), as_float());
    case Element::float32:
      break;
  }
  return as_float();
}

bool identical(Number a, Number b) {
  const float* left = std::get_if<float>(&a);
  const float* right = std::get_if<float>(&b);
  return left && right ? std::bit_cast<std::uint32_t>(*left) == std::bit_cast<std::uint32_t>(*right) : a == b;
}

}  // namespace onekernel::tensor
