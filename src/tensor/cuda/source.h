// The CUDA source of a tensor graph's kernel. It holds no text from the graph but its custom operators'.
#pragma once

#include "tensor/cuda/method.h"
#include "tensor/device/arguments.h"

namespace onekernel::tensor {

struct Source {
  // How the kernel runs a body.
  struct Use {
    int code;                           // bodies that differ only in numbers may share theirs
    std::vector<device::Word> numbers;  // that the code leaves open, which follow a stage's tensors
  };

  std::string text;
  std::vector<Use> bodies;
};

Source write_source(const Program& program, const std::vector<Method>& methods, const GpuSettings& settings);

}  // namespace onekernel::tensor
