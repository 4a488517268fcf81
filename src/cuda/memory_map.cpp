#include "cuda/memory_map.h"

#include <algorithm>

#include "base/util.h"
#include "device/arguments.h"

namespace onekernel::cuda {
namespace {

// The wide kernel's activations need it.
constexpr std::int64_t kPartAlignment = 1024;

}  // namespace

MemoryMap::MemoryMap(const Plan& plan, int most_rows) : plan_(&plan) {
  for (int model = 0; model < plan.models(); ++model) {
    const Plan& own = plan.model(model);
    const std::int64_t bytes = std::max({exchange_offsets(own.program).back(), own.wide.bytes,
                                         most_rows == kBatchWidth ? own.batch.bytes : 0});
    starts_.push_back(workspace(model) + round_up(bytes, kPartAlignment));
  }
}

std::int64_t MemoryMap::workspace(int model) const {
  return start(model) + round_up(plan_->model(model).layout.bytes, kPartAlignment);
}

std::int64_t MemoryMap::offset_of(int model, int rows, int tensor) const {
  const Plan& own = plan_->model(model);
  if (rows == kBatchWidth && own.program.tensors[tensor].role == Role::activation)
    return workspace(model) + own.batch.offsets[tensor];
  return start(model) + own.layout.buffers[tensor].offset;
}

std::vector<std::int64_t> exchange_offsets(const Program& program) {
  std::vector<std::int64_t> offsets{0};
  for (const Stage& stage : program.stages)
    offsets.push_back(offsets.back() +
                      round_up(kMaxWidth * exchange_bytes(program.bodies[stage.body]), device::kOffsetUnit));
  return offsets;
}

}  // namespace onekernel::cuda
