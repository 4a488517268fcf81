// onekernel._core, which is private to the package. python/onekernel/_core/ declares its types.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.h"
#include "checkpoint.h"
#include "engine/internals.h"
#include "ranks.h"
#include "worker.h"

namespace onekernel::python {
namespace {

namespace nb = nanobind;
using Ids = std::vector<std::int32_t>;
using Path = std::filesystem::path;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void raise_as(const char* kind, const Error& error) {
  PyErr_SetObject(nb::module_::import_("onekernel._errors").attr(kind).ptr(), text_of(error.what()).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    raise_as("InputError", error);
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

nb::ndarray<nb::numpy, float> to_array(Rows rows) {
  auto values = std::make_unique<std::vector<float>>(std::move(rows.values));
  const auto columns = static_cast<std::size_t>(rows.columns);
  const nb::capsule owner(values.get(), [](void* p) noexcept { delete static_cast<std::vector<float>*>(p); });
  std::vector<float>& owned = *values.release();
  return {owned.data(), {owned.size() / columns, columns}, owner};
}

void bind_checkpoint(nb::module_& m) {
  nb::class_<Checkpoint>(m, "Checkpoint")
      .def(
          "__init__",
          [](Checkpoint* checkpoint, const Path& folder, const EngineOptions& options) {
            const ModelSource source = [=](DType float32_becomes) {
              return source_of(folder, options)(float32_becomes);
            };
            Model model = source(DType::float32);
            new (checkpoint) Checkpoint{limits_of(model, options), std::move(model), source};
          },
          WithoutGil())
      .def_ro("vocab_size", &Checkpoint::vocab_size)
      .def_ro("max_model_len", &Checkpoint::max_model_len)
      .def("has_output",
           [](const Checkpoint& checkpoint, const std::string& name) {
             return checkpoint.model.graph.outputs().contains(name);
           })
      .def(
          "check_draft",
          [](const Checkpoint& checkpoint, const Path& folder, bool random_weights) {
            Model target = checkpoint.model;
            load_draft(folder, target, {.dtype = target.dtype, .random_weights = random_weights});
          },
          nb::arg("folder"), nb::arg("random_weights"), WithoutGil())
      .def("release_weights",
           [](Checkpoint& checkpoint) {
             checkpoint.model.weights = nullptr;
             checkpoint.narrowed = nullptr;
           })
      .def("check_sequence", [](const Checkpoint& limits, const Ids& ids) { check_sequence(limits, ids); })
      .def(
          "checked_prompt",
          [](const Checkpoint& limits, const Ids& ids, const SamplingParams& params) {
            return checked_prompt(limits, ids, params);
          },
          nb::arg("ids"), nb::arg("params") = SamplingParams{})
      .def("cache_for",
           [](const Checkpoint& limits, const Workload& workload) { return cache_for(limits, workload); })
      .def("stop_ids",
           [](const Checkpoint& limits, const SamplingParams& params) { return stop_ids(limits, params); });
}

// Without the GIL.
Placement place_checkpoint(const Checkpoint& checkpoint, const EngineOptions& options, const Tuning& tuning,
                           nb::handle peers) {
  std::shared_ptr<cuda::RankGroup> group;
  if (const nb::gil_scoped_acquire gil; !peers.is_none()) group = std::make_shared<ProcessGroup>(peers);
  return place(checkpoint.source(), options, tuning, cuda::find_gpu, group);
}

Explanation explain_checkpoint(const Checkpoint& checkpoint, const std::string& target,
                               EngineOptions options) {
  options.speculation.random_weights =
      std::exchange(options.random_weights, false);  // the model has them already
  return explain(checkpoint.computed_in(target == "cpu" ? DType::float32 : DType::float16), target, options);
}

void bind_results(nb::module_& m) {
  nb::enum_<FinishReason>(m, "FinishReason")
      .value("stop", FinishReason::stop)
      .value("length", FinishReason::length)
      .value("abort", FinishReason::abort);

  nb::class_<Benchmark>(m, "Benchmark")
      .def_ro("us_per_step", &Benchmark::us_per_step)
      .def_ro("plain_read_us", &Benchmark::plain_read_us)
      .def_ro("bytes_per_step", &Benchmark::bytes_per_step)
      .def_ro("prefill_ms", &Benchmark::prefill_ms)
      .def_ro("launches", &Benchmark::launches)
      .def_ro("tokens_per_step", &Benchmark::tokens_per_step)
      .def_ro("verify_us", &Benchmark::verify_us);

  nb::class_<Trace>(m, "Trace").def_ro("token_ids", &Trace::token_ids).def_ro("json", &Trace::json);

  nb::class_<EngineInfo>(m, "EngineInfo")
      .def_ro("architecture", &EngineInfo::architecture)
      .def_ro("device", &EngineInfo::device)
      .def_ro("device_name", &EngineInfo::device_name)
      .def_ro("workers", &EngineInfo::workers)
      .def_ro("dtype", &EngineInfo::dtype);

  nb::class_<Explanation>(m, "Explanation")
      .def_ro("architecture", &Explanation::architecture)
      .def_ro("dtype", &Explanation::dtype)
      .def_ro("max_model_len", &Explanation::max_model_len)
      .def_ro("workers", &Explanation::workers)
      .def_ro("stages", &Explanation::stages)
      .def_ro("tasks", &Explanation::tasks)
      .def_ro("dependencies", &Explanation::dependencies)
      .def_ro("events", &Explanation::events)
      .def_ro("memory_bytes", &Explanation::memory_bytes)
      .def_ro("bytes_per_step", &Explanation::bytes_per_step)
      .def_ro("compile_seconds", &Explanation::compile_seconds)
      .def_ro("registers", &Explanation::registers)
      .def_ro("spill_bytes", &Explanation::spill_bytes)
      .def_ro("from_cache", &Explanation::from_cache)
      .def_ro("source", &Explanation::source)
      .def("print_graph", [](const Explanation& e) { return e.print_graph(); })
      .def("print_stages", [](const Explanation& e) { return e.print_stages(); })
      .def("print_plan", [](const Explanation& e) { return e.print_plan(); });
}

void bind_engine(nb::module_& m) {
  nb::class_<Engine>(m, "Engine")
      .def(
          "__init__",
          [](Engine* engine, const Checkpoint& checkpoint, const EngineOptions& options, const Tuning& tuning,
             nb::handle peers) {
            new (engine)
                Engine(EngineInternals::start(place_checkpoint(checkpoint, options, tuning, peers), options));
          },
          nb::arg("checkpoint"), nb::arg("options"), nb::arg("tuning"), nb::arg("peers") = nb::none(),
          WithoutGil())
      .def_prop_ro("info", &Engine::info, nb::rv_policy::copy)
      .def("bytes_per_step", &Engine::bytes_per_step)
      .def("stats", &Engine::stats)
      .def("queue", [](Engine& engine) { return std::make_unique<Queue>(engine); })
      .def("evaluate",
           [](Engine& engine, const Ids& ids, const std::vector<std::string>& outputs, int step_width) {
             auto results = interruptible([&](const std::stop_token& stop) {
               return engine.evaluate(ids, outputs, step_width, stop);
             });
             nb::dict arrays;
             for (auto& [name, rows] : results) arrays[name.c_str()] = to_array(std::move(rows));
             return arrays;
           })
      .def("bench",
           [](Engine& engine, const Workload& workload) {
             return interruptible([&](const std::stop_token& stop) { return engine.bench(workload, stop); });
           })
      .def("trace", [](Engine& engine, std::int64_t prompt_tokens, std::int64_t new_tokens) {
        return interruptible(
            [&](const std::stop_token& stop) { return engine.trace(prompt_tokens, new_tokens, stop); });
      });

  m.def(
      "follow",
      [](const Checkpoint& checkpoint, const EngineOptions& options, const Tuning& tuning, nb::handle peers) {
        EngineInternals::follow(place_checkpoint(checkpoint, options, tuning, peers), options);
      },
      WithoutGil());
  m.def("explain", &explain_checkpoint, WithoutGil());
}

}  // namespace
}  // namespace onekernel::python

NB_MODULE(_core, m) {
  namespace python = onekernel::python;
  // Objects that a program still holds at exit are no fault of its own.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(&python::translate);
  m.attr("__version__") = ONEKERNEL_VERSION;
  python::bind_options(m);
  python::bind_dlpack(m.def_submodule("dlpack"));
  python::bind_checkpoint(m);
  python::bind_results(m);
  python::bind_engine(m);
  python::bind_queue(m);
  python::bind_ranks(m);
  nanobind::module_ tensor = m.def_submodule("tensor");
  python::bind_tensor(tensor);
  nanobind::module_ cuda = m.def_submodule("cuda");
  python::bind_cuda(cuda);
  nanobind::module_ lift = m.def_submodule("lift");
  python::bind_lift(lift);
  python::bind_plans(m.def_submodule("plans"));
  nanobind::module_ machine = m.def_submodule("machine");
  python::bind_machine(machine);
  nanobind::module_ tuning = m.def_submodule("tuning");
  python::bind_tuning(tuning);
}
