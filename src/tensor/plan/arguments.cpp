#include "tensor/plan/arguments.h"

#include "base/check.h"
#include "base/util.h"

namespace onekernel::tensor {

void check_arguments(const Program& program, std::span<void* const> arguments) {
  require(count_of(arguments) == program.arguments, "the call has {} arguments instead of {}",
          arguments.size(), program.arguments);
  for (int i = 0; i < program.arguments; ++i) {
    const Tensor& tensor = program.tensors[i];
    const auto address = reinterpret_cast<std::uintptr_t>(arguments[i]);
    require(tensor.size == 0 || (address != 0 && (address & (size_of(tensor.element) - 1)) == 0),
            "argument {} has no memory, or does not start on a whole element", i);
  }
}

}  // namespace onekernel::tensor
