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
    device::Word bits = 0;
    bool always_open = false;  // it is not known yet
  };

  // Of its struct, with `@i@` in place of number i.
  std::string members;
  std::vector<Number> numbers;
};

// Of tensor/device/terms.cuh.
std::string type_name(Element element);
std::string literal_text(Number number);

BodySource write_body(const Body& body, const Method& method, const GpuSettings& settings);

}  // namespace onekernel::tensor
