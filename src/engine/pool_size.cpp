#include "engine/pool_size.h"

#include <algorithm>

namespace onekernel {

PoolSize size_pool(const Placement& placement, const EngineOptions& options,
                   std::optional<std::int64_t> free_bytes) {
  const Plan& plan = *placement.plan;
  const std::int64_t least = plan.layout.pages;
  if (!free_bytes) return {least};
  const bool grows = options.gpu_memory_utilization && !options.kv_cache_tokens;
  const std::int64_t most =
      grows ? std::min(least * placement.limits.max_num_seqs, kMaxPositions / kPagePositions) : least;

  const std::int64_t page_bytes = cache_bytes(plan) / least;
  std::int64_t caches = 0;
  for (int model = 0; model < plan.models(); ++model)
    caches += std::ranges::count(plan.model(model).program.tensors, Role::cache, &Tensor::role);
  const std::int64_t other_bytes = memory_bytes(plan) - least * page_bytes;
  const auto pages_in = [&](std::int64_t bytes) { return caches == 0 ? most : bytes / page_bytes; };

  if (plan.target.is_gpu()) {
    const double share = grows ? options.gpu_memory_utilization.value_or(1) : 1;
    const Capacity capacity = capacity_of(placement.limits);
    cuda::check_memory(plan, capacity, *free_bytes, share);
    const auto usable = static_cast<std::int64_t>(static_cast<double>(*free_bytes) * share);
    // Each cache is padded to its alignment, which is less than this.
    const std::int64_t padding = caches * 4096;
    return {std::clamp(pages_in(usable - other_bytes - cuda::extra_bytes(plan, capacity) - padding), least,
                       most)};
  }
  // The other half is for the rest of the process, and of the machine.
  const std::int64_t affordable = pages_in((*free_bytes - other_bytes) / 2);
  return {options.kv_cache_tokens ? least : std::clamp(affordable, least, most), affordable};
}

}  // namespace onekernel
