// Which GPUs can run a plan, and the kernel for one.
#include <cstdlib>
#include <future>
#include <set>

#include "base/check.h"
#include "base/util.h"
#include "cuda/cubin_cache.h"
#include "cuda/cuda_backend.h"
#include "cuda/driver.h"
#include "cuda/memory_map.h"
#include "cuda/source.h"
#include "device/arguments.h"

namespace onekernel::cuda {
namespace {

// NVRTC 13's cubins do not load on older ones.
constexpr int kOldestDriver = 13000;
// For the task lists, the page tables and the kernel's code.
constexpr std::int64_t kSpareBytes = std::int64_t{64} << 20;

struct Compiled {
  CachedBinary cached{.from_cache = true};
  std::set<std::string> notices;
};

// An empty source stands for a kernel that is not wanted.
Compiled compile_kernel(const std::string& source, const Target& target,
                        const std::filesystem::path& cache_dir) {
  Compiled compiled;
  if (source.empty()) return compiled;
  Compilation compilation = compilation_for(source, target.runs_on());
  compilation.flags.emplace_back("--split-compile=4");
  compiled.cached =
      compile_cached(compilation, cache_dir, [&](const std::string& line) { compiled.notices.insert(line); });
  // With fewer, the warps that ask for more would wait for ever.
  ensure(!target.has_feeders || compiled.cached.binary.registers == device::kLaunchRegisters,
         "the kernel has {} registers a thread instead of {}", compiled.cached.binary.registers,
         device::kLaunchRegisters);
  return compiled;
}

}  // namespace

Gpu gpu_at(int index) {
  const Properties gpu = device_properties(index);
  const Target target = target_of(gpu.name, fmt::format("sm_{}{}", gpu.major, gpu.minor), gpu.multiprocessors,
                                  gpu.shared_bytes);
  require(gpu.driver_version >= kOldestDriver,
          "the NVIDIA driver is for CUDA {}.{}, and onekernel needs 13 or later", gpu.driver_version / 1000,
          gpu.driver_version % 1000 / 10);
  require(gpu.cooperative, "{} does not allow cooperative launches here", gpu.name);
  const char* other =
      std::getenv("ONEKERNEL_TARGET");  // NOLINT(concurrency-mt-unsafe): onekernel never sets one
  if (other == nullptr || *other == 0) return {gpu.name, target, total_bytes(index)};
  const Target proxy = as_proxy(target, other);
  return {fmt::format("{}, as {} with {} SMs", gpu.name, proxy.architecture, proxy.workers), proxy,
          total_bytes(index)};
}

Gpu find_gpu() { return gpu_at(0); }

Kernel build_kernel(const Plan& plan, const std::filesystem::path& cache_dir, const Notice& notice,
                    bool expects_batches) {
  require(plan.target.is_gpu(), "there is no device code for {}", plan.target.architecture);
  const auto start = [&](std::string source) {
    return std::async(std::launch::async, compile_kernel, std::move(source), plan.target, cache_dir);
  };
  Kernel kernel{.source = generate_source(plan), .from_cache = true};
  const std::string batch_source = plan.batch.exists() ? generate_source(plan, kBatchWidth) : "";
  auto steps = start(kernel.source);
  std::vector<std::future<Compiled>> wide;
  wide.reserve(plan.models());
  for (int model = 0; model < plan.models(); ++model)
    wide.push_back(
        start(plan.model(model).wide.stages.empty() ? "" : generate_wide_source(plan.model(model))));
  auto batch = start(expects_batches ? batch_source : "");

  std::set<std::string> notices;
  const auto take = [&](Compiled compiled) {
    kernel.registers = std::max(kernel.registers, compiled.cached.binary.registers);
    kernel.spill_bytes += compiled.cached.binary.spill_bytes;
    kernel.from_cache &= compiled.cached.from_cache;
    if (notices.empty()) notices = std::move(compiled.notices);
    return std::move(compiled.cached.binary.cubin);
  };
  kernel.cubin = take(steps.get());
  kernel.wide_cubin = take(wide[0].get());
  for (auto& draft : std::span(wide).subspan(1)) kernel.draft_wide_cubins.push_back(take(draft.get()));
  if (plan.batch.exists())
    kernel.batch_cubin = [cubin = take(batch.get()), batch_source, target = plan.target, cache_dir] {
      return cubin.empty() ? compile_kernel(batch_source, target, cache_dir).cached.binary.cubin : cubin;
    };
  if (notice) std::ranges::for_each(notices, notice);
  return kernel;
}

int most_rows(const Plan& plan, const Capacity& capacity) {
  const int wanted = std::max(capacity.seats, plan.trees ? plan.trees->nodes : 0);
  return plan.batch.exists() && wanted > kMaxWidth ? kBatchWidth : kMaxWidth;
}

std::int64_t extra_bytes(const Plan& plan, const Capacity& capacity) {
  const int rows = most_rows(plan, capacity);
  const int kinds = device::logit_kinds(plan.trees && plan.trees->is_multi_step);
  const std::int64_t for_a_token =
      capacity.seats * std::int64_t{sizeof(History)} + std::int64_t{4} * kinds * rows;
  const std::int64_t tokens = plan.trees ? Backend::mail_bytes(plan, capacity) : 0;
  return MemoryMap(plan, rows).bytes() - memory_bytes(plan) + vocabulary_of(plan) * for_a_token + tokens +
         kSpareBytes;
}

void check_memory(const Plan& plan, const Capacity& capacity, std::int64_t free, double share) {
  const auto usable = static_cast<std::int64_t>(static_cast<double>(free) * share);
  const std::int64_t needed = memory_bytes(plan) + extra_bytes(plan, capacity);
  if (needed <= usable) return;
  std::string there = fmt::format("{:.2f} GB are free", gigabytes(free));
  if (share < 1) there += fmt::format(", of which gpu_memory_utilization allows {:.2f}", gigabytes(usable));
  const std::int64_t cache = cache_bytes(plan);
  const std::int64_t pages = cache == 0 ? 0 : (usable - (needed - cache)) / (cache / plan.layout.pages);
  require(pages >= 1, "too little GPU memory: the model needs {:.2f} GB before any KV cache, and {}",
          gigabytes(needed - cache), there);
  const bool holds_a_context = capacity.positions && *capacity.positions <= pages * kPagePositions;
  fail<InputError>(
      "too little GPU memory: the model needs {:.2f} GB and its KV cache {:.2f} GB, and {}; set {} to {} or "
      "less",
      gigabytes(needed - cache), gigabytes(cache), there,
      holds_a_context ? "kv_cache_tokens (--kv-cache-tokens)" : "max_model_len (--max-model-len)",
      pages * kPagePositions);
}

}  // namespace onekernel::cuda
