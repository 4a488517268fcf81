// onekernel._core.lift: from a traced decoder to a checkpoint.
#include "lift/lift.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "checkpoint.h"
#include "models/checkpoint.h"
#include "models/families.h"

namespace onekernel::python {
namespace {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using Read = std::function<void(int, Dims, Dims, std::int64_t, tensor::Element, nb::handle)>;

void make_trace(lift::Trace* trace, const tensor::Graph& graph,
                const std::vector<std::pair<std::string, bool>>& arguments, Read read, bool random_weights,
                DType dtype, Value logits, const std::map<std::string, Value>& layers,
                const std::vector<std::tuple<Value, Value, Value>>& top_ks) {
  new (trace) lift::Trace{
      .graph = graph, .random_weights = random_weights, .dtype = dtype, .logits = logits, .layers = layers};
  for (const auto& [name, is_parameter] : arguments) trace->arguments.push_back({name, is_parameter});
  for (const auto& [scores, largest, indices] : top_ks) trace->top_ks.push_back({scores, largest, indices});
  trace->read = [read = std::move(read)](int argument, const lift::Layout& part, tensor::Element element,
                                         std::span<std::byte> out) {
    const nb::gil_scoped_acquire gil;
    const nb::object memory =
        nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(out.data()), std::ssize(out), PyBUF_WRITE));
    read(argument, part.dims(), part.strides(), part.offset, element, memory);
  };
}

Checkpoint make_checkpoint(const lift::Trace& trace, const EngineOptions& options, const std::string& name,
                           std::optional<std::int32_t> bos, const std::vector<std::int32_t>& eos) {
  const ModelSource source = [=, dtype = options.dtype](DType float32_becomes) {
    Model model =
        lift::lift(trace, dtype.value_or(trace.dtype == DType::float32 ? float32_becomes : trace.dtype));
    model.architecture = name;
    // As for a built-in family: a model can neither read nor produce the others.
    if (bos && *bos < model.vocab_size) model.bos_token_id = bos;
    for (const std::int32_t id : eos)
      if (id < model.vocab_size) model.eos_token_ids.push_back(id);
    return model;
  };
  Model model = source(DType::float32);
  return {limits_of(model, options), std::move(model), source};
}

std::int64_t stored_elements(const std::filesystem::path& folder) {
  std::int64_t count = 0;
  for (const auto& [name, stored] : open_checkpoint(folder)) count += tensor::product(stored.dims);
  return count;
}

std::vector<std::string_view> built_in_families() {
  std::vector<std::string_view> names;
  for (const Family& family : families()) names.push_back(family.model_type);
  return names;
}

}  // namespace

void bind_lift(nb::module_& m) {
  m.attr("OUTLINE_TOKENS") = lift::kOutlineTokens;
  nb::class_<lift::Outline>(m, "Outline").def("check_same", &lift::check_same);
  nb::class_<lift::Trace>(m, "Trace")
      .def("__init__", &make_trace)
      .def("outline", &lift::outline, WithoutGil())
      .def("checkpoint", &make_checkpoint, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
  m.def("stored_elements", &stored_elements, WithoutGil());
  m.def("built_in_families", &built_in_families);
}

}  // namespace onekernel::python
