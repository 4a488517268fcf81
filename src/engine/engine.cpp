// Starting an engine.
#include "onekernel/engine.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "cpu/memory.h"
#include "engine/internals.h"
#include "engine/pool_size.h"

namespace onekernel {
namespace {

// How long a kernel waits for a rank whose process may have died.
constexpr std::chrono::seconds kWaitForProcess{5};

// For a graph that names no weights.
class NoWeights : public WeightSource {
  void read(const std::string& name, std::int64_t /*first*/, DType /*dtype*/,
            std::span<std::byte> /*out*/) const override {
    fail<InputError>("the graph needs the weight {:?}, but the model has no weight source", name);
  }
};

Weights weights_of(const Placement& placement) {
  static const NoWeights none;
  Weights weights(placement.model.weights ? *placement.model.weights : none);
  for (const Draft& draft : placement.drafts) weights.add(*draft.model.weights);
  return weights;
}

LoadProgress progress_of(const EngineOptions& options) {
  return [&](std::int64_t done, std::int64_t total) {
    if (options.on_progress) options.on_progress(Phase::load, done, total);
  };
}

cuda::Options gpu_options(const Placement& placement) {
  cuda::Options options{.capacity = capacity_of(placement.limits),
                        .ranks = placement.ranks,
                        .link_delay = std::chrono::nanoseconds(placement.tuning.link_delay_ns)};
  if (placement.ranks.group) options.wait_limit = kWaitForProcess;
  return options;
}

std::unique_ptr<Backend> make_backend(const Placement& placement, const EngineOptions& options) {
  if (placement.plan->target.is_gpu())
    return cuda::make_backend(placement.plan, kernel_for(*placement.plan, options), weights_of(placement),
                              gpu_options(placement), progress_of(options));
  return cpu::make_backend(placement.plan, weights_of(placement),
                           {.capacity = capacity_of(placement.limits),
                            .link_delay = std::chrono::nanoseconds(placement.tuning.link_delay_ns)},
                           progress_of(options));
}

// Each process has read the cache for itself, and an entry may have changed meanwhile.
void agree_on_tuning(const Placement& placement) {
  if (!placement.ranks.group) return;
  const std::string own = choices_of(placement.tuning);
  for (const std::string& other : placement.ranks.group->all_gather(own))
    require(other == own, "the ranks have found different tunings ({:?} and {:?}): start them again", own,
            other);
}

// Gives the plan the pages that each rank has room for.
PoolSize fit_pool(Placement& placement, const EngineOptions& options) {
  const Target& target = placement.plan->target;
  std::optional<std::int64_t> free =
      target.is_gpu() ? cuda::free_bytes(placement.ranks, target.ranks) : cpu::available_memory();
  if (free && !target.is_gpu()) *free /= target.ranks;
  const PoolSize pool = size_pool(placement, options, free);
  if (pool.pages != placement.plan->layout.pages)
    placement.plan = std::make_shared<const Plan>(with_pages(*placement.plan, pool.pages, placement.tuning));
  return pool;
}

}  // namespace

EngineInfo info_of(const Placement& placement) {
  return {.architecture = placement.model.architecture,
          .device = placement.plan->target.is_gpu() ? Device::cuda : Device::cpu,
          .device_name = placement.device_name,
          .workers = placement.plan->target.workers,
          .dtype = placement.model.dtype,
          .vocab_size = placement.limits.vocab_size,
          .max_model_len = placement.limits.max_model_len};
}

void EngineInternals::follow(Placement placement, const EngineOptions& options) {
  agree_on_tuning(placement);
  fit_pool(placement, options);
  cuda::follow(*placement.plan, kernel_for(*placement.plan, options), weights_of(placement),
               gpu_options(placement), progress_of(options));
}

Engine EngineInternals::start(Placement placement, const EngineOptions& options) {
  agree_on_tuning(placement);
  const PoolSize pool = fit_pool(placement, options);
  Engine engine = start(placement, options, make_backend(placement, options), pool);
  // Last, so that a refusal is not preceded by news of a device that never ran.
  if (options.on_notice)
    for (const std::string& notice : placement.notices) options.on_notice(notice);
  return engine;
}

Engine EngineInternals::start(const Placement& placement, const EngineOptions& options,
                              std::unique_ptr<Backend> backend, PoolSize pool) {
  return Engine(std::make_shared<Engine::State>(
      Engine::State{.info = info_of(placement),
                    .limits = placement.limits,
                    .plan = placement.plan,
                    .caches_prefixes = options.enable_prefix_caching,
                    .drafting = !placement.plan->trees       ? Drafting::never
                                : options.speculation.adapts ? Drafting::adaptive
                                                             : Drafting::always,
                    .runner = Runner::start(std::move(backend), placement.limits.max_num_seqs, pool),
                    .tuning = choices_of(placement.tuning)}));
}

Engine::Engine(const std::filesystem::path& folder, const EngineOptions& options)
    : Engine(EngineInternals::start(place(source_of(folder, options), options), options)) {}

Engine::Engine(const Model& model, const EngineOptions& options)
    : Engine(EngineInternals::start(place(source_of(model, options), options), options)) {}

Engine::Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

const EngineInfo& Engine::info() const { return state_->info; }
Stats Engine::stats() const { return state_->runner->stats(); }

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

void Engine::State::check_can_generate() const {
  for (const char* name : {kLogits, kNextToken}) static_cast<void>(output(name));
}

Job Engine::State::job_for(std::span<const std::int32_t> prompt, const SamplingParams& params) const {
  Job job = make_job(limits, prompt, params);
  check_can_generate();
  job.takes_prefix = job.gives_prefix = caches_prefixes;
  job.drafting = drafting;
  return job;
}

}  // namespace onekernel
