#include <map>

#include "base/check.h"
#include "base/util.h"
#include "tensor/compiler/passes.h"

namespace onekernel::tensor {
namespace {

struct Held {
  std::int64_t end = 0;
  int last_stage = 0;
};

// The first place from `from` on that nothing holds.
std::int64_t first_gap(const std::map<std::int64_t, Held>& held, std::int64_t from, std::int64_t bytes) {
  for (const auto& [begin, other] : held)
    if (other.end > from && begin < from + bytes) from = other.end;
  return from;
}

}  // namespace

// Tensors go round the workspace, so the memory that one takes over was mostly left long ago.
void lay_out(Plan& plan, const Tuning& tuning) {
  const Program& program = plan.program;
  std::vector<int> last_stages(program.tensors.size());
  for (int index = 0; index < count_of(program.stages); ++index) {
    for (const int operand : program.stages[index].operands) last_stages[operand] = index;
    last_stages[program.stages[index].output] = index;
  }

  plan.offsets.assign(program.tensors.size(), -1);
  std::map<std::int64_t, Held> held;
  std::int64_t next = 0;
  for (int index = 0; index < count_of(program.stages); ++index) {
    const int tensor = program.stages[index].output;
    if (program.tensors[tensor].argument >= 0 || plan.offsets[tensor] >= 0) continue;
    std::erase_if(held, [&](const auto& entry) { return entry.second.last_stage < index; });
    const std::int64_t bytes = round_up(program.tensors[tensor].bytes(), kWorkspaceAlignment);
    std::int64_t offset = first_gap(held, next, bytes);
    if (offset + bytes > std::max(plan.workspace_bytes, tuning.reuse_from_bytes))
      offset = first_gap(held, 0, bytes);
    plan.offsets[tensor] = offset;
    next = offset + bytes;
    held[offset] = {next, last_stages[tensor]};
    plan.workspace_bytes = std::max(plan.workspace_bytes, next);
    require(next <= kMaxPlanBytes, "the plan needs more memory than can be addressed");
  }
}

}  // namespace onekernel::tensor
