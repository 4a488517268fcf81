// What Python fills in for the engine.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/tuning.h"
#include "engine/limits.h"

namespace onekernel::python {

namespace nb = nanobind;

void bind_options(nb::module_& m) {
  nb::enum_<Device>(m, "Device")
      .value("auto", Device::automatic)
      .value("cuda", Device::cuda)
      .value("cpu", Device::cpu);
  nb::enum_<DType>(m, "DType")
      .value("bfloat16", DType::bfloat16)
      .value("float16", DType::float16)
      .value("float32", DType::float32);
  nb::enum_<Phase>(m, "Phase")
      .value("compile", Phase::compile)
      .value("load", Phase::load)
      .value("survey", Phase::survey)
      .value("tune", Phase::tune);
  nb::enum_<Quantization>(m, "Quantization")
      .value("auto", Quantization::automatic)
      .value("none", Quantization::none)
      .value("lossless", Quantization::lossless)
      .value("fp8", Quantization::fp8)
      .value("int4", Quantization::int4);

  nb::class_<Speculation>(m, "Speculation")
      .def(nb::init<>())
      // As a path, since a folder's name need not be UTF-8.
      .def("add_draft",
           [](Speculation& speculation, const std::filesystem::path& draft) {
             speculation.drafts.push_back(draft.string());
           })
      .def_rw("nodes", &Speculation::nodes)
      .def_rw("depth", &Speculation::depth)
      .def_rw("branches", &Speculation::branches)
      .def_rw("adapts", &Speculation::adapts)
      .def_rw("multi_step", &Speculation::multi_step);
  m.attr("NGRAM") = kNgram;

  nb::class_<EngineOptions>(m, "EngineOptions")
      .def(nb::init<>())
      .def_rw("device", &EngineOptions::device)
      .def_rw("dtype", &EngineOptions::dtype)
      .def_rw("max_model_len", &EngineOptions::max_model_len)
      .def_rw("threads", &EngineOptions::threads)
      .def_rw("random_weights", &EngineOptions::random_weights)
      .def_rw("max_num_seqs", &EngineOptions::max_num_seqs)
      .def_rw("kv_cache_tokens", &EngineOptions::kv_cache_tokens)
      .def_rw("gpu_memory_utilization", &EngineOptions::gpu_memory_utilization)
      .def_rw("enable_prefix_caching", &EngineOptions::enable_prefix_caching)
      .def_rw("speculation", &EngineOptions::speculation)
      .def_rw("tensor_parallel_size", &EngineOptions::tensor_parallel_size)
      .def_rw("quantization", &EngineOptions::quantization)
      .def_rw("quantize_head", &EngineOptions::quantize_head)
      .def_rw("tuned", &EngineOptions::tuned)
      .def("report_to", [](EngineOptions& options, decltype(EngineOptions::on_progress) on_progress,
                           std::function<void(nb::object)> on_notice) {
        options.on_progress = std::move(on_progress);
        options.on_notice = [on_notice = std::move(on_notice)](const std::string& line) {
          const nb::gil_scoped_acquire gil;
          on_notice(text_of(line.c_str()));
        };
      });

  nb::class_<Tuning>(m, "Tuning").def(nb::init<>()).def_rw("link_delay_ns", &Tuning::link_delay_ns);

  nb::class_<SamplingParams>(m, "SamplingParams")
      .def(nb::init<>())
      .def_rw("max_tokens", &SamplingParams::max_tokens)
      .def_rw("temperature", &SamplingParams::temperature)
      .def_rw("top_k", &SamplingParams::top_k)
      .def_rw("top_p", &SamplingParams::top_p)
      .def_rw("min_p", &SamplingParams::min_p)
      .def_rw("seed", &SamplingParams::seed)
      .def_rw("stop_token_ids", &SamplingParams::stop_token_ids)
      .def_rw("ignore_eos", &SamplingParams::ignore_eos)
      .def_rw("logprobs", &SamplingParams::logprobs)
      .def_rw("prompt_logprobs", &SamplingParams::prompt_logprobs)
      .def_rw("presence_penalty", &SamplingParams::presence_penalty)
      .def_rw("frequency_penalty", &SamplingParams::frequency_penalty)
      .def_rw("repetition_penalty", &SamplingParams::repetition_penalty)
      .def_rw("logit_bias", &SamplingParams::logit_bias)
      .def("check", &check_params);

  nb::class_<Workload>(m, "Workload")
      .def(nb::init<>())
      .def_rw("prompt_tokens", &Workload::prompt_tokens)
      .def_rw("new_tokens", &Workload::new_tokens)
      .def_rw("batch", &Workload::batch)
      .def_rw("temperature", &Workload::temperature)
      .def_rw("top_p", &Workload::top_p)
      .def_rw("speculates", &Workload::speculates);
}

}  // namespace onekernel::python
