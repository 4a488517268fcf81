// Compiles a model for a target that need not be here, and reports what came of it.
#include "engine/explain.h"

#include "base/check.h"
#include "engine/host.h"
#include "engine/stored_tuning.h"

namespace onekernel {
namespace {

constexpr int kMostExplainedWorkers = 1024;

Explanation explain_source(const ModelSource& source, const std::string& name, const EngineOptions& options) {
  return explain(plan_to_explain(source, target_to_explain(name, options), options), options);
}

template <class Use>
void with_traced_choices(Use use) {
  try {
    use();
  } catch (const InputError& error) {
    fail<InputError>(
        "the trace's tuning is of another plan ({}): give the model and the options that it was made with",
        error.what());
  }
}

}  // namespace

Target target_to_explain(const std::string& name, const EngineOptions& options, std::optional<int> workers) {
  Target target = name == "cpu" ? cpu_target(cpu_threads(options)) : cuda::named_target(name);
  require(!target.is_gpu() || options.dtype != DType::float32,
          "float32 was asked for, and {} computes in bfloat16 or float16 only: use the target cpu", name);
  if (!workers) return target;
  require(*workers >= 1 && *workers <= kMostExplainedWorkers, "a plan has 1 to {} workers, and not {}",
          kMostExplainedWorkers, *workers);
  // Ranks share a CPU's workers.
  target.workers = *workers * (target.is_gpu() ? 1 : options.tensor_parallel_size);
  return target;
}

Planned plan_to_explain(const ModelSource& source, const Target& target, EngineOptions options,
                        bool reads_weights, const std::optional<std::string>& choices) {
  options.speculation.random_weights = true;
  Model model = source(target.is_gpu() ? DType::float16 : DType::float32);
  const Stopwatch clock;
  // A plan with drafts cannot be tuned afterwards, but an older trace's has another default for this.
  Tuning first;
  if (choices) with_traced_choices([&] { first.free_members = with_choices({}, *choices).free_members; });
  Placement placement = place_on(target, std::move(model), options, first, reads_weights);
  if (!target.is_gpu()) placement.device_name = cpu_name(placement.plan->target);
  choices ? with_traced_choices([&] { retune(placement, *choices); }) : use_stored_tuning(placement, options);
  if (options.on_notice) std::ranges::for_each(placement.notices, options.on_notice);
  return {std::make_shared<const Placement>(std::move(placement)), clock.seconds()};
}

Explanation explain(const Planned& planned, const EngineOptions& options) {
  const Stopwatch clock;
  const std::shared_ptr<const Placement> placed = planned.placement;
  const Plan& plan = *placed->plan;
  const Target& target = plan.target;
  cuda::Kernel kernel = target.is_gpu() ? kernel_for(plan, options) : cuda::Kernel{};
  return {.architecture = placed->model.architecture,
          .dtype = placed->model.dtype,
          .max_model_len = placed->limits.max_model_len,
          .workers = target.workers * (target.is_gpu() ? 1 : target.ranks),
          .stages = std::ssize(plan.program.stages),
          .tasks = std::ssize(plan.tasks),
          .dependencies = plan.dependencies,
          .events = std::ssize(plan.events),
          .memory_bytes = memory_bytes(plan),
          .bytes_per_step = bytes_per_step(plan.program, 0),
          .compile_seconds = planned.seconds + clock.seconds(),
          .registers = kernel.registers,
          .spill_bytes = kernel.spill_bytes,
          .from_cache = kernel.from_cache,
          .source = std::move(kernel.source),
          .print_graph = [placed] { return to_string(placed->model.graph); },
          .print_stages = [placed] { return to_string(placed->plan->program); },
          .print_plan = [placed] { return to_string(*placed->plan); }};
}

Explanation explain(const std::filesystem::path& folder, const std::string& target,
                    const EngineOptions& options) {
  EngineOptions config_only = options;
  config_only.random_weights = true;
  return explain_source(source_of(folder, config_only), target, config_only);
}

Explanation explain(const Model& model, const std::string& target, const EngineOptions& options) {
  return explain_source(source_of(model, options), target, options);
}

}  // namespace onekernel
