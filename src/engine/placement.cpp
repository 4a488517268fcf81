#include "engine/placement.h"

#include "base/check.h"
#include "base/util.h"
#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "engine/choose_formats.h"
#include "engine/drafts.h"
#include "engine/host.h"
#include "engine/stored_tuning.h"

namespace onekernel {
namespace {

Placement place_on_gpu(const ModelSource& source, const Model& native, const EngineOptions& options,
                       const Tuning& tuning, cuda::Gpu gpu) {
  std::vector<int> gpus;
  if (const int ranks = options.tensor_parallel_size; ranks > 1 && has_virtual_ranks()) {
    gpu.target.workers /= ranks;
    gpu.name += fmt::format(", as {} virtual ranks", ranks);
  } else if (ranks > 1) {
    gpus = cuda::find_gpus(ranks);
    gpu.name = fmt::format("{} x {}", ranks, gpu.name);
  }
  const Model model = native.dtype == DType::float32 ? source(DType::float16) : native;
  // Reading the weights takes long, so a plan that will be refused for its size does without.
  Placement placement = place_on(gpu.target, model, options, tuning, false);
  if (depends_on_weights(*placement.plan) && memory_bytes(*placement.plan) <= gpu.memory_bytes)
    placement = place_on(gpu.target, model, options, tuning);
  placement.device_name = gpu.name;
  placement.ranks.gpus = std::move(gpus);
  if (options.device == Device::automatic)
    placement.notices.push_back(fmt::format("running on the GPU ({})", gpu.name));
  if (placement.model.dtype != native.dtype)
    placement.notices.push_back(
        fmt::format("the checkpoint is {}, and the GPU computes it in {}; the CPU can keep its precision",
                    name_of(native.dtype), name_of(placement.model.dtype)));
  return placement;
}

}  // namespace

ModelSource source_of(const std::filesystem::path& folder, const EngineOptions& options) {
  require(options.dtype != DType::int32, "dtype is int32, but must be bfloat16, float16 or float32");
  return [&](DType float32_becomes) {
    return load_model(folder, {.dtype = options.dtype,
                               .float32_becomes = float32_becomes,
                               .random_weights = options.random_weights});
  };
}

ModelSource source_of(const Model& model, const EngineOptions& options) {
  require(options.dtype.value_or(model.dtype) == model.dtype,
          "the model's graph is already {}: choose the dtype when loading it", name_of(model.dtype));
  require(!options.random_weights, "the model already has its weights: ask for random ones when loading it");
  return [&](DType /*float32_becomes*/) { return model; };
}

Placement place_on(Target target, Model model, const EngineOptions& options, const Tuning& tuning,
                   bool reads_weights) {
  Limits limits = limits_of(model, options);
  target.ranks = options.tensor_parallel_size;
  if (!target.is_gpu()) target.workers = std::max(target.workers / target.ranks, 1);
  const std::int64_t pages = ceil_div(options.kv_cache_tokens.value_or(limits.max_model_len), kPagePositions);
  std::optional<TreeRules> rules = rules_for(options.speculation, target);
  std::vector<Draft> drafts = load_drafts(model, options);
  const auto compression_for = [&](Quantization kind) {
    Compression compression = compression_of(kind, options, model.weights.get());
    if (!reads_weights) compression.survey = nullptr;
    return compression;
  };
  const Compression compression = compression_for(options.quantization);
  Plan plan = compile(model.graph, target, pages, tuning, compression);
  check_lookups(limits, model.graph, plan.program);
  if (options.quantization == Quantization::automatic && !rules && gains_from_lossless(plan)) {
    Plan lossless = compile(model.graph, target, pages, tuning, compression_for(Quantization::lossless));
    if (has_shrunk(lossless, plan)) plan = std::move(lossless);
  }
  if (rules) {
    rules->positions = static_cast<int>(limits.max_model_len);
    plan = with_trees(std::move(plan), *rules, drafts, tuning, compression);
  }
  return {.model = std::move(model),
          .limits = std::move(limits),
          .plan = std::make_shared<const Plan>(std::move(plan)),
          .tuning = tuning,
          .drafts = std::move(drafts)};
}

std::string cpu_name(const Target& target) {
  return cpu::describe_processor() + (target.ranks > 1 ? fmt::format(", as {} ranks", target.ranks) : "");
}

Placement place(const ModelSource& source, const EngineOptions& options, const Tuning& tuning,
                const std::function<cuda::Gpu()>& find_gpu, std::shared_ptr<cuda::RankGroup> group) {
  // What is wrong on any device is refused before the driver is touched.
  const int threads = cpu_threads(options);
  Model model = source(DType::float32);
  limits_of(model, options);
  rules_for(options.speculation, options.device == Device::cpu ? cpu_target(threads) : Target{});

  require(!group || options.device != Device::cpu,
          "on the CPU all ranks run in one process: start it without torchrun");

  std::string why_not_gpu;
  if (options.device != Device::cpu) {
    bool insists = options.device == Device::cuda || group;
    try {
      require(options.dtype != DType::float32,
              "float32 was asked for, and the GPU computes in bfloat16 or float16 only");
      const cuda::Gpu gpu = find_gpu();
      // Whoever asks for several GPUs, and has one, does not want the CPU.
      insists |= options.tensor_parallel_size > 1;
      Placement placement = place_on_gpu(source, model, options, tuning, gpu);
      placement.ranks.group = std::move(group);
      use_stored_tuning(placement, options);
      return placement;
    } catch (const InputError& refusal) {
      if (insists) throw;
      why_not_gpu = refusal.what();
    }
  }
  Placement placement = place_on(cpu_target(threads), std::move(model), options, tuning);
  const Target& target = placement.plan->target;
  placement.device_name = cpu_name(target);
  const int used = target.ranks * target.workers;
  if (options.device == Device::automatic)
    placement.notices.push_back(fmt::format("running on the CPU ({}, {} thread{}): {}", placement.device_name,
                                            used, used == 1 ? "" : "s", why_not_gpu));
  use_stored_tuning(placement, options);
  return placement;
}

cuda::Kernel kernel_for(const Plan& plan, const EngineOptions& options) {
  const std::filesystem::path cache = cache_dir(options);
  if (options.on_progress) options.on_progress(Phase::compile, 0, 1);
  // Whoever sizes the KV cache means it for several sequences. A rank cannot wait while another compiles.
  const bool expects_batches =
      (options.max_num_seqs > kMaxWidth &&
       (options.kv_cache_tokens || options.gpu_memory_utilization || plan.target.ranks > 1)) ||
      (plan.trees && plan.trees->nodes > kMaxWidth);
  cuda::Kernel kernel = cuda::build_kernel(plan, cache, options.on_notice, expects_batches);
  if (options.on_progress) options.on_progress(Phase::compile, 1, 1);
  return kernel;
}

}  // namespace onekernel
