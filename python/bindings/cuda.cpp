// onekernel._core.cuda: compiling tensor graphs for a GPU, and calling them there.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/check.h"
#include "bindings.h"
#include "cuda/cubin_cache.h"
#include "cuda/cuda_backend.h"
#include "engine/host.h"
#include "tensor/compiler/compile.h"
#include "tensor/cuda/call.h"

namespace onekernel::python {
namespace {

namespace nb = nanobind;
using tensor::GpuCall;
using Knobs = std::map<std::string, int>;

struct Built {
  tensor::Plan plan;
  std::string source;
  cuda::CachedBinary cached;
};

tensor::GpuSettings settings_of(bool sizes_vary, const Knobs& knobs) {
  tensor::GpuSettings settings{.sizes_vary = sizes_vary};
  const std::map<std::string, int*> known{{"ring_slots", &settings.ring_slots},
                                          {"prefetch_bytes", &settings.prefetch_bytes},
                                          {"prefetch_bytes_per_cycle", &settings.prefetch_bytes_per_cycle},
                                          {"wait_polls", &settings.wait_polls}};
  for (const auto& [name, value] : knobs) {
    require(
        known.contains(name),
        "{:?} is no setting of the kernel (there are ring_slots, prefetch_bytes, prefetch_bytes_per_cycle "
        "and wait_polls)",
        name);
    *known.at(name) = value;
  }
  return settings;
}

// They are never destroyed: a CUDA graph may replay a call until the process ends.
tensor::GpuDevice& device_at(int index) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, tensor::GpuDevice>;
  const std::scoped_lock lock(mutex);
  return devices.try_emplace(index, index).first->second;
}

cuda::CachedBinary compile(const std::string& source, const Target& target, const cuda::Notice& notice) {
  {
    const nb::gil_scoped_acquire gil;
    nb::module_::import_("onekernel._nvrtc").attr("preload_nvrtc")();
  }
  return cuda::compile_cached(cuda::compilation_for(source, target.runs_on()), cache_dir({}), notice);
}

void make_call(GpuCall* call, const tensor::Graph& graph, int index, bool sizes_vary, nb::handle on_notice,
               const Knobs& knobs) {
  const auto notice = [&](const std::string& line) {
    const nb::gil_scoped_acquire gil;
    // It may quote a path that is not UTF-8.
    on_notice(nb::steal(PyUnicode_DecodeUTF8(line.data(), std::ssize(line), "backslashreplace")));
  };
  tensor::GpuDevice& device = device_at(index);
  new (call) GpuCall(
      device, tensor::compile(graph, device.target()), settings_of(sizes_vary, knobs),
      [&](const std::string& source) { return compile(source, device.target(), notice).binary.cubin; });
}

Built build(const tensor::Graph& graph, const std::string& architecture, bool sizes_vary,
            const Knobs& knobs) {
  Built built{tensor::compile(graph, cuda::named_target(architecture))};
  built.source = write_kernel(built.plan, settings_of(sizes_vary, knobs)).source;
  built.cached = compile(built.source, built.plan.target, {});
  return built;
}

}  // namespace

void bind_cuda(nb::module_& m) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<GpuCall>(m, "Call")
      .def("__init__", make_call, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg("settings") = Knobs(),
           WithoutGil())
      .def_prop_ro("workspace_bytes", &GpuCall::workspace_bytes)
      .def_prop_ro("plan", &GpuCall::plan)
      .def(
          "launch",
          [](GpuCall& call, const Addresses& addresses, std::uintptr_t workspace, std::uintptr_t stream,
             std::uintptr_t trace) {
            call.launch(addresses.pointers, std::bit_cast<void*>(workspace), std::bit_cast<void*>(stream),
                        std::bit_cast<tensor::device::TaskTimes*>(trace));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg("trace") = 0, WithoutGil())
      .def("check", &GpuCall::check);

  nb::class_<Built>(m, "Built")
      .def_ro("plan", &Built::plan)
      .def_ro("source", &Built::source)
      .def_prop_ro("registers", [](const Built& built) { return built.cached.binary.registers; })
      .def_prop_ro("spill_bytes", [](const Built& built) { return built.cached.binary.spill_bytes; })
      .def_prop_ro("from_cache", [](const Built& built) { return built.cached.from_cache; });
  m.def("build", build, nb::arg(), nb::arg(), nb::arg(), nb::arg("settings") = Knobs(), WithoutGil());
}

}  // namespace onekernel::python
