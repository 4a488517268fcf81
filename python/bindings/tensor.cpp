// onekernel._core.tensor: building, planning and calling tensor graphs.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "tensor/compiler/compile.h"
#include "tensor/cpu/call.h"

namespace onekernel::python {
namespace {

namespace nb = nanobind;
using tensor::Element;
using tensor::Function;

template <class Enum>
void bind_enum(nb::module_& m, const char* name, int count) {
  nb::enum_<Enum> bound(m, name);
  // The names are literals, so they end with a zero.
  for (int i = 0; i < count; ++i)
    bound.value(name_of(static_cast<Enum>(i)).data(),  // NOLINT(bugprone-suspicious-stringview-data-usage)
                static_cast<Enum>(i));
}

void bind_graph(nb::module_& m) {
  using tensor::Graph;
  nb::class_<Graph>(m, "Graph")
      .def(nb::init<>())
      .def("input", [](Graph& graph, Element element, const Dims& dims,
                       const Dims& strides) { return graph.input({element, dims}, strides); })
      .def("output", &Graph::output)
      .def("assign", &Graph::assign)
      .def("constant",
           [](Graph& graph, std::variant<std::int64_t, double> value, Element element, const Dims& dims) {
             const double* real = std::get_if<double>(&value);
             return graph.constant(
                 real ? tensor::Number(static_cast<float>(*real)) : std::get<std::int64_t>(value),
                 {element, dims});
           })
      .def("iota", &Graph::iota)
      .def("apply", &Graph::apply)
      .def("cast", &Graph::cast)
      .def("reshape", &Graph::reshape)
      .def("view",
           [](Graph& graph, Value x, const Dims& dims, const std::vector<std::pair<int, std::int64_t>>& pairs,
              const Dims& origin) {
             std::vector<tensor::Walk> walks;
             walks.reserve(pairs.size());
             for (const auto& [axis, step] : pairs) walks.push_back({axis, step});
             return graph.view(x, dims, std::move(walks), origin);
           })
      .def("permute", &Graph::permute)
      .def("expand", &Graph::expand)
      .def("slice", &Graph::slice)
      .def("concat", &Graph::concat)
      .def("gather", &Graph::gather)
      .def("scatter", &Graph::scatter, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("replace_slice", &Graph::replace_slice)
      .def("reduce", &Graph::reduce)
      .def("matmul", &Graph::matmul)
      .def("set_scope", &Graph::set_scope)
      .def("element", [](const Graph& graph, Value x) { return graph[x].type.element; })
      .def("dims", [](const Graph& graph, Value x) { return graph[x].type.dims; })
      .def("__str__", [](const Graph& graph) { return to_string(graph); });
}

void bind_addresses(nb::module_& m) {
  nb::class_<Addresses>(m, "Addresses")
      .def(nb::init_implicit<std::vector<std::uintptr_t>>())
      .def("append",
           [](Addresses& addresses, std::uintptr_t address) {
             addresses.pointers.push_back(std::bit_cast<void*>(address));
           })
      .def("__iter__", [](const Addresses& addresses) {
        nb::list integers;
        for (void* pointer : addresses.pointers) integers.append(std::bit_cast<std::uintptr_t>(pointer));
        return nb::iter(integers);
      });
}

void bind_plan(nb::module_& m) {
  using tensor::CpuPlan;
  using tensor::Plan;
  nb::class_<Plan>(m, "Plan")
      .def(
          "__init__",
          [](Plan* plan, const tensor::Graph& graph, const std::string& architecture, int workers) {
            new (plan) Plan(tensor::compile(graph, {architecture, workers}));
          },
          nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("stages", [](const Plan& plan) { return plan.program.stages.size(); })
      .def_prop_ro("tasks", [](const Plan& plan) { return plan.tasks.size(); })
      .def_prop_ro("events", [](const Plan& plan) { return plan.events.size(); })
      .def_ro("workspace_bytes", &Plan::workspace_bytes)
      .def("print_stages", [](const Plan& plan) { return to_string(plan.program); })
      .def("print_plan", [](const Plan& plan) { return to_string(plan); });

  nb::class_<CpuPlan, Plan>(m, "CpuPlan")
      .def(
          "__init__",
          [](CpuPlan* plan, const tensor::Graph& graph, int workers) {
            new (plan) CpuPlan(tensor::compile(graph, {"cpu", workers}));
          },
          nb::call_guard<nb::gil_scoped_release>());

  nb::class_<tensor::CpuWorkers>(m, "CpuWorkers")
      .def(nb::init<int>())
      .def_prop_ro("size", &tensor::CpuWorkers::size)
      .def(
          "call",
          [](tensor::CpuWorkers& workers, const CpuPlan& plan, const Addresses& addresses) {
            workers.call(plan, addresses.pointers);
          },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

void bind_tensor(nb::module_& m) {
  bind_enum<Element>(m, "Element", tensor::kElements);
  bind_enum<Function>(m, "Function", tensor::kFunctions);
  bind_graph(m);
  bind_addresses(m);
  bind_plan(m);
}

}  // namespace onekernel::python
