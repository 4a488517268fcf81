// onekernel._core.plans: a model's plan for a target that need not be here.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "checkpoint.h"
#include "cuda/source.h"
#include "engine/explain.h"
#include "engine/outline.h"

namespace onekernel::python {

namespace nb = nanobind;

void bind_plans(const nb::module_& m) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Planned>(m, "Planned")
      .def(
          "__init__",
          [](Planned* planned, const Checkpoint& checkpoint, const std::string& target,
             const EngineOptions& options, std::optional<int> workers, bool reads_weights,
             const std::optional<std::string>& choices) {
            new (planned)
                Planned(plan_to_explain(checkpoint.source(), target_to_explain(target, options, workers),
                                        options, reads_weights, choices));
          },
          nb::arg("checkpoint"), nb::arg("target"), nb::arg("options"), nb::arg("workers") = nb::none(),
          nb::arg("reads_weights") = false, nb::arg("choices") = nb::none(), WithoutGil())
      .def_prop_ro("architecture",
                   [](const Planned& planned) { return planned.placement->model.architecture; })
      .def_prop_ro("dtype", [](const Planned& planned) { return planned.placement->model.dtype; })
      .def("outline", [](const Planned& planned,
                         std::int64_t position) { return outline(*planned.placement->plan, position); })
      .def("source",
           [](const Planned& planned) {
             const Plan& plan = *planned.placement->plan;
             return plan.target.is_gpu() ? cuda::generate_source(plan) : "";
           })
      .def(
          "explain",
          [](const Planned& planned, const EngineOptions& options) { return explain(planned, options); },
          WithoutGil());
}

}  // namespace onekernel::python
