#include "ranks.h"

#include "worker.h"

namespace onekernel::python {
namespace {

namespace nb = nanobind;

nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }
std::string from_bytes(nb::handle bytes) {
  const auto known = nb::cast<nb::bytes>(bytes);
  return {known.c_str(), known.size()};
}

}  // namespace

void Outbox::put(std::string message) const {
  const std::scoped_lock lock(state_->mutex);
  state_->messages.push_back(std::move(message));
  state_->posted.notify_one();
}

std::string Outbox::take() const {
  wait_interruptibly([&](std::chrono::milliseconds limit) {
    std::unique_lock lock(state_->mutex);
    return state_->posted.wait_for(lock, limit, [&] { return !state_->messages.empty(); });
  });
  const std::scoped_lock lock(state_->mutex);
  std::string message = std::move(state_->messages.front());
  state_->messages.pop_front();
  return message;
}

ProcessGroup::ProcessGroup(nb::handle peers)
    : peers_(peers),
      rank_(nb::cast<int>(peers.attr("rank"))),
      outbox_(nb::cast<Outbox&>(peers.attr("outbox"))) {}

std::vector<std::string> ProcessGroup::all_gather(const std::string& own) {
  const nb::gil_scoped_acquire gil;
  std::vector<std::string> all;
  for (const nb::handle each : peers_.attr("all_gather")(to_bytes(own))) all.push_back(from_bytes(each));
  return all;
}

std::string ProcessGroup::receive() {
  const nb::gil_scoped_acquire gil;
  return from_bytes(peers_.attr("receive")());
}

void bind_ranks(nb::module_& m) {
  nb::class_<Outbox>(m, "Outbox")
      .def(nb::init<>())
      .def("close", [](const Outbox& outbox) { outbox.put(""); })
      .def("take", [](const Outbox& outbox) { return to_bytes(outbox.take()); });
}

}  // namespace onekernel::python
