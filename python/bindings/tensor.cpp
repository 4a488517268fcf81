// onekernel._core.tensor: building, planning and calling tensor graphs.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/check.h"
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

using PythonNumber = std::variant<std::int64_t, double>;

tensor::Number number_of(PythonNumber value) {
  const double* real = std::get_if<double>(&value);
  return real ? tensor::Number(static_cast<float>(*real)) : std::get<std::int64_t>(value);
}

// It holds nothing of Python's, which could keep a cycle from being collected.
struct SharedCustom {
  std::shared_ptr<const tensor::Custom> custom;
};

// For each tile and each input, the begin and the end on each axis, all in a row.
using FlatRegions = std::vector<std::vector<Dims>>;

void make_custom(SharedCustom* shared, std::string name, std::string source,
                 const std::vector<std::optional<PythonNumber>>& parameters, Element element,
                 const Dims& dims, const Dims& tile, const FlatRegions& regions) {
  tensor::Custom custom{std::move(name), std::move(source), {}, {element, dims}, tile, {}};
  for (const std::optional<PythonNumber>& parameter : parameters) {
    auto& added = custom.parameters.emplace_back();
    if (parameter) added = number_of(*parameter);
  }
  for (const std::vector<Dims>& inputs : regions) {
    std::vector<tensor::Box>& boxes = custom.regions.emplace_back();
    for (const Dims& ends : inputs) {
      tensor::Box& box = boxes.emplace_back();
      for (std::size_t i = 0; i + 1 < ends.size(); i += 2) box.push_back({ends[i], ends[i + 1]});
    }
  }
  new (shared) SharedCustom{std::make_shared<const tensor::Custom>(std::move(custom))};
}

// Python gets memory of its own, since a traceback or the user's code may keep it.
tensor::RunTile with_gil(nb::handle run_tile) {
  if (run_tile.is_none()) return {};
  return [run_tile](const tensor::prim::Custom& use, std::int64_t tile,
                    const std::vector<tensor::TileBytes>& regions, tensor::TileBytes& result) {
    const nb::gil_scoped_acquire gil;
    nb::list copies;
    for (const tensor::TileBytes& region : regions)
      copies.append(nb::bytearray(region.data(), region.size()));
    const nb::bytearray out(result.data(), result.size());
    run_tile(use.index, tile, copies, out);
    ensure(out.size() == result.size(), "a tile of {} has changed its size", use.custom->name);
    std::memcpy(result.data(), out.data(), result.size());
  };
}

void bind_graph(nb::module_& m) {
  using tensor::Graph;
  m.attr("MOST_TILES") = tensor::kMostTiles;
  nb::class_<SharedCustom>(m, "Custom").def("__init__", make_custom);
  nb::class_<Graph>(m, "Graph")
      .def(nb::init<>())
      .def("input", [](Graph& graph, Element element, const Dims& dims,
                       const Dims& strides) { return graph.input({element, dims}, strides); })
      .def("output", &Graph::output)
      .def("assign", &Graph::assign)
      .def("constant", [](Graph& graph, PythonNumber value, Element element,
                          const Dims& dims) { return graph.constant(number_of(value), {element, dims}); })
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
      .def("custom", [](Graph& graph, const SharedCustom& shared,
                        std::vector<Value> inputs) { return graph.custom(shared.custom, std::move(inputs)); })
      .def("set_scope", &Graph::set_scope)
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
          [](tensor::CpuWorkers& workers, const CpuPlan& plan, const Addresses& addresses,
             nb::handle run_tile) { workers.call(plan, addresses.pointers, with_gil(run_tile)); },
          nb::arg(), nb::arg(), nb::arg("run_tile").none() = nb::none(),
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
