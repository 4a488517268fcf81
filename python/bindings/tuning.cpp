// onekernel._core.tuning: the search for a faster plan.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "checkpoint.h"
#include "tune/tune.h"

namespace onekernel::python {

namespace nb = nanobind;

void bind_tuning(nb::module_& m) {
  m.attr("BUDGET_SECONDS") = kUsualBudgetSeconds;
  nb::enum_<Verdict>(m, "Verdict")
      .value("untried", Verdict::untried)
      .value("pruned", Verdict::pruned)
      .value("failed", Verdict::failed)
      .value("no_faster", Verdict::no_faster)
      .value("slower_elsewhere", Verdict::slower_elsewhere)
      .value("kept", Verdict::kept);

  nb::class_<Attempt>(m, "Attempt")
      .def_ro("change", &Attempt::change)
      .def_ro("stage", &Attempt::stage)
      .def_ro("verdict", &Attempt::verdict)
      .def_ro("predicted_gain", &Attempt::predicted_gain)
      .def_ro("measured_gain", &Attempt::measured_gain)
      .def_prop_ro("fault", [](const Attempt& attempt) { return text_of(attempt.fault.c_str()); });

  nb::class_<Tuned>(m, "Tuned")
      .def_ro("info", &Tuned::info)
      .def_ro("entry", &Tuned::entry)
      .def_ro("choices", &Tuned::choices)
      .def_ro("default_us", &Tuned::default_us)
      .def_ro("gain", &Tuned::gain)
      .def_ro("noise", &Tuned::noise)
      .def_ro("seconds", &Tuned::seconds)
      .def_ro("attempts", &Tuned::attempts);

  // Ctrl-C is raised in the options' callback, which comes before each run.
  m.def(
      "tune",
      [](const Checkpoint& checkpoint, const EngineOptions& options, double budget_seconds) {
        return tune(checkpoint.source(), options, budget_seconds);
      },
      nb::call_guard<nb::gil_scoped_release>());
  m.def(
      "forget",
      [](const Checkpoint& checkpoint, const EngineOptions& options) {
        return forget_tuning(checkpoint.source(), options);
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace onekernel::python
