// How large the KV cache is.
#pragma once

#include "engine/page_pool.h"
#include "engine/placement.h"

namespace onekernel {

inline Capacity capacity_of(const Limits& limits) {
  return {.seats = limits.max_num_seqs, .positions = limits.max_model_len};
}

// As EngineOptions describes, and never less than the plan has. `free_bytes` are those of the plan's device
// before anything is loaded, if it tells. Throws InputError if a GPU has too few.
PoolSize size_pool(const Placement& placement, const EngineOptions& options,
                   std::optional<std::int64_t> free_bytes);

}  // namespace onekernel
