// Requests on an engine, and what it tells of them.
#include "onekernel/queue.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "base/check.h"
#include "bindings.h"
#include "worker.h"

namespace onekernel::python {

namespace nb = nanobind;

void bind_queue(nb::module_& m) {
  nb::class_<Update>(m, "Update")
      .def_ro("request", &Update::request)
      .def_ro("token_ids", &Update::token_ids)
      .def_ro("logprobs", &Update::logprobs)
      .def_ro("prompt_logprobs", &Update::prompt_logprobs)
      .def_ro("finish_reason", &Update::finish_reason)
      .def_ro("error", &Update::error)
      .def_ro("cached_tokens", &Update::cached_tokens)
      .def_ro("launches", &Update::launches)
      .def_ro("prefill_seconds", &Update::prefill_seconds)
      .def_ro("decode_seconds", &Update::decode_seconds)
      .def_ro("draft_tokens", &Update::draft_tokens)
      .def_ro("accepted_tokens", &Update::accepted_tokens);

  nb::class_<Stats>(m, "Stats")
      .def_ro("running", &Stats::running)
      .def_ro("waiting", &Stats::waiting)
      .def_ro("pages", &Stats::pages)
      .def_ro("used_pages", &Stats::used_pages)
      .def_ro("cached_pages", &Stats::cached_pages)
      .def_ro("preemptions", &Stats::preemptions)
      .def_ro("launches", &Stats::launches)
      .def_ro("prompt_tokens", &Stats::prompt_tokens)
      .def_ro("cached_tokens", &Stats::cached_tokens)
      .def_ro("generated_tokens", &Stats::generated_tokens)
      .def_ro("failure", &Stats::failure)
      .def_ro("trees", &Stats::trees)
      .def_ro("draft_tokens", &Stats::draft_tokens)
      .def_ro("accepted_tokens", &Stats::accepted_tokens);

  nb::class_<Queue>(m, "Queue")
      .def(nb::init<Engine&>(), nb::arg("engine"))
      .def("fileno", &Queue::descriptor)
      .def(
          "submit",
          [](Queue& queue, const std::vector<std::int32_t>& prompt, const SamplingParams& params,
             bool masked) { return queue.submit(prompt, params, masked); },
          nb::arg("prompt"), nb::arg("params"), nb::arg("masked") = false)
      .def(
          "allow",
          [](Queue& queue, std::int64_t request, const nb::bytes& mask) {
            static_assert(std::endian::native == std::endian::little);
            std::vector<std::uint32_t> words(mask.size() / sizeof(std::uint32_t));
            require(!words.empty() && mask.size() % sizeof(std::uint32_t) == 0,
                    "the mask has {} bytes, but must be 32-bit words", mask.size());
            std::memcpy(words.data(), mask.data(), mask.size());
            queue.allow(request, words);
          },
          nb::arg("request"), nb::arg("mask"))
      .def("cancel", &Queue::cancel, nb::arg("request"))
      .def("take", &Queue::take)
      .def("wait", [](Queue& queue) {
        wait_interruptibly([&](std::chrono::milliseconds limit) { return queue.wait_for(limit); });
      });
}

}  // namespace onekernel::python
