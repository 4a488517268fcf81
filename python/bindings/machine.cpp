// onekernel._core.machine: what the engine would find here. What is missing raises an error that says so.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "cpu/cpu_backend.h"
#include "cuda/cuda_backend.h"
#include "cuda/driver.h"
#include "cuda/nvrtc.h"
#include "engine/host.h"

namespace onekernel::python {

namespace nb = nanobind;

void bind_machine(nb::module_& m) {
#ifdef __clang__
  m.attr("COMPILER") = "Clang " __clang_version__;
#else
  m.attr("COMPILER") = "GCC " __VERSION__;
#endif
  m.def("processor", &cpu::describe_processor);
  m.def("threads", [] { return cpu_threads({}); });
  m.def("cache_dir", [] { return cache_dir({}); });
  m.def("nvrtc_version", &cuda::nvrtc_version);
  m.def("driver_version", &cuda::driver_version);
  m.def("gpu_count", &cuda::device_count);
  m.def("gpu_bytes", &cuda::total_bytes);
  m.def("check_gpu", [](int index) { cuda::gpu_at(index); });

  nb::class_<cuda::Properties>(m, "Gpu")
      .def("__init__", [](cuda::Properties* gpu,
                          int index) { new (gpu) cuda::Properties(cuda::device_properties(index)); })
      .def_prop_ro("name", [](const cuda::Properties& gpu) { return text_of(gpu.name.c_str()); })
      .def_ro("major", &cuda::Properties::major)
      .def_ro("minor", &cuda::Properties::minor)
      .def_ro("multiprocessors", &cuda::Properties::multiprocessors)
      .def_ro("shared_bytes", &cuda::Properties::shared_bytes);
}

}  // namespace onekernel::python
