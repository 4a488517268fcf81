// The parts of onekernel._core that have a file of their own.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace onekernel::python {

// As PyTorch's data_ptr() gives them.
using Addresses = std::vector<std::uintptr_t>;

inline std::vector<void*> pointers_to(const Addresses& addresses) {
  std::vector<void*> pointers(addresses.size());
  std::ranges::transform(addresses, pointers.begin(), std::bit_cast<void*, std::uintptr_t>);
  return pointers;
}

void bind_dlpack(const nanobind::module_& m);
void bind_tensor(nanobind::module_& m);
void bind_cuda(nanobind::module_& m);
void bind_lift(nanobind::module_& m);

}  // namespace onekernel::python
