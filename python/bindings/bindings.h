// The parts of onekernel._core that have a file of their own.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

namespace onekernel::python {

// Of a call's arguments. They pass from a signature to a launch without becoming Python's integers.
struct Addresses {
  Addresses() = default;
  // As PyTorch's data_ptr() gives them.
  explicit Addresses(const std::vector<std::uintptr_t>& integers) : pointers(integers.size()) {
    std::ranges::transform(integers, pointers.begin(), std::bit_cast<void*, std::uintptr_t>);
  }

  std::vector<void*> pointers;
};

// A message may quote a path or a file that is not UTF-8.
inline nanobind::object text_of(const char* bytes) {
  return nanobind::steal(
      PyUnicode_DecodeUTF8(bytes, static_cast<Py_ssize_t>(std::strlen(bytes)), "backslashreplace"));
}

void bind_options(nanobind::module_& m);
void bind_dlpack(const nanobind::module_& m);
void bind_queue(nanobind::module_& m);
void bind_tensor(nanobind::module_& m);
void bind_cuda(nanobind::module_& m);
void bind_lift(nanobind::module_& m);
void bind_plans(const nanobind::module_& m);
void bind_machine(nanobind::module_& m);
void bind_tuning(nanobind::module_& m);

}  // namespace onekernel::python
