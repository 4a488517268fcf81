// Spells out one body for the templates in tensor/device.
#pragma once

#include "tensor/cuda/method.h"
#include "tensor/device/arguments.h"

namespace onekernel::tensor {

struct BodySource {
  // An extent, a stride, a literal or the like.
  struct Number {
    std::string_view type;
    std::string literal;
    device::Word bits;
  };

  // Of its struct, with `@i@` in place of number i.
  std::string members;
  std::vector<Number> numbers;
};

BodySource write_body(const Body& body, const Method& method, const GpuSettings& settings);

}  // namespace onekernel::tensor
