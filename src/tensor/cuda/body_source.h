// Spells out one body for the templates in tensor/device.
#pragma once

#include "tensor/cuda/method.h"
#include "tensor/device/arguments.h"

namespace onekernel::tensor {

struct BodySource {
  std::string members;  // of its struct
  // What the text leaves open, as the words that follow a stage's tensors.
  std::vector<device::Word> numbers;
};

BodySource write_body(const Body& body, const Method& method, const GpuSettings& settings);

}  // namespace onekernel::tensor
