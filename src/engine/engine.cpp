// Starting an engine, and evaluating a graph's outputs.
#include "onekernel/engine.h"

#include <algorithm>

#include "base/check.h"
#include "cpu/cpu_backend.h"
#include "engine/internals.h"

namespace onekernel {
namespace {

// For a graph that names no weights.
class NoWeights : public WeightSource {
  void read(const std::string& name, std::int64_t /*first*/, DType /*dtype*/,
            std::span<std::byte> /*out*/) const override {
    fail<InputError>("the graph needs the weight {:?}, but the model has no weight source", name);
  }
};

std::unique_ptr<Backend> make_backend(const Placement& placement, const EngineOptions& options) {
  const NoWeights none;
  const WeightSource& weights = placement.model.weights ? *placement.model.weights : none;
  const LoadProgress progress = [&](std::int64_t done, std::int64_t total) {
    if (options.on_progress) options.on_progress(Phase::load, done, total);
  };
  if (!placement.plan->target.is_gpu()) return cpu::make_backend(placement.plan, weights, {}, progress);
  cuda::check_memory(*placement.plan);
  return cuda::make_backend(placement.plan, kernel_for(*placement.plan, options), weights, {}, progress);
}

}  // namespace

Engine::State::State(const Placement& placement, const EngineOptions& options)
    : info{.architecture = placement.model.architecture,
           .device = placement.plan->target.is_gpu() ? Device::cuda : Device::cpu,
           .device_name = placement.device_name,
           .workers = placement.plan->target.workers,
           .dtype = placement.model.dtype,
           .vocab_size = placement.limits.vocab_size,
           .max_model_len = placement.limits.max_model_len},
      limits(placement.limits),
      plan(placement.plan),
      pages(plan->layout.pages),
      backend(make_backend(placement, options)) {}

Engine EngineInternals::start(const Placement& placement, const EngineOptions& options) {
  Engine engine(std::make_unique<Engine::State>(placement, options));
  // Last, so that a refusal is not preceded by news of a device that never ran.
  if (options.on_notice)
    for (const std::string& notice : placement.notices) options.on_notice(notice);
  return engine;
}

Engine::Engine(const std::filesystem::path& folder, const EngineOptions& options)
    : Engine(EngineInternals::start(place(source_of(folder, options), options), options)) {}

Engine::Engine(const Model& model, const EngineOptions& options)
    : Engine(EngineInternals::start(place(source_of(model, options), options), options)) {}

Engine::Engine(std::unique_ptr<State> state) : state_(std::move(state)) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

const EngineInfo& Engine::info() const { return state_->info; }

std::int64_t Engine::bytes_per_step(std::int64_t position) const {
  require(position >= 0 && position < info().max_model_len, "position {} is outside the context of {}",
          position, info().max_model_len);
  return onekernel::bytes_per_step(state_->plan->program, position);
}

int Engine::State::output(const std::string& name) const {
  const auto found = plan->program.outputs.find(name);
  require(found != plan->program.outputs.end(), "the model's graph has no output {:?}", name);
  return found->second;
}

Launch reading(std::span<const std::int32_t> ids, std::int64_t first_position, const PagePool::Lease& lease,
               const std::stop_token& stop) {
  return {.request = {.prompt = ids.data(),
                      .prompt_length = static_cast<int>(ids.size()),
                      .first_position = static_cast<int>(first_position),
                      .prompt_width = kMaxWidth,
                      .new_tokens = 0,
                      .pages = lease.pages().data()},
          .stop = stop};
}

void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error("stopped before the end, as the caller asked");
}

std::map<std::string, Rows> Engine::evaluate(std::span<const std::int32_t> ids,
                                             const std::vector<std::string>& outputs, int step_width,
                                             const std::stop_token& stop) {
  require(step_width >= 1 && step_width <= kMaxWidth, "step_width is {}, but must be 1 to {}", step_width,
          kMaxWidth);
  check_sequence(state_->limits, ids);
  std::map<std::string, Rows> results;
  for (const std::string& name : outputs) {
    Rows& rows = results[name];
    rows.columns = state_->plan->program.tensors[state_->output(name)].columns;
    rows.values.reserve(ids.size() * rows.columns);
  }

  const Turns::Turn turn(state_->turns, stop);
  throw_if_stopped(stop);
  const PagePool::Lease lease(state_->pages, std::ssize(ids));
  // An activation holds one step's rows, so each step is a launch.
  for (std::int64_t first = 0; first < std::ssize(ids); first += step_width) {
    const std::int64_t width = std::min<std::int64_t>(step_width, std::ssize(ids) - first);
    state_->backend->run(reading(ids.subspan(first, width), first, lease, stop));
    throw_if_stopped(stop);
    for (auto& [name, rows] : results) {
      const std::vector<float> step = state_->backend->read(state_->output(name), {0, width});
      rows.values.insert(rows.values.end(), step.begin(), step.end());
    }
  }
  return results;
}

}  // namespace onekernel
