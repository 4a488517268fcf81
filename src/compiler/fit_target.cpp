#include "base/check.h"
#include "compiler/passes.h"

namespace onekernel {
namespace {

// With fewer, a copy could not overlap the task that reads the one before.
constexpr int kLeastSlots = 2;
// A warp holds a page's keys or values in registers, beside its output.
constexpr int kLargestHead = 256;

void check_gpu_runs(const Stage& stage, const Body& body) {
  require((stage.matrix < 0 && stage.cache < 0) || size_of(body.anchor_dtype) == 2,
          "{}: the GPU computes in bfloat16 or float16, not {}", stage.name, name_of(body.anchor_dtype));
  if (const auto* attention = std::get_if<ops::Attention>(&body.anchor))
    require(attention->head_size % 4 == 0 && attention->head_size <= kLargestHead,
            "{}: the GPU takes head sizes that are a multiple of 4 up to {}, not {}", stage.name,
            kLargestHead, attention->head_size);
  if (const auto* route = std::get_if<ops::Route>(&body.anchor))
    require(route->experts <= kMaxExperts && route->chosen <= kMaxChosen,
            "{}: the GPU chooses up to {} of up to {} experts, not {} of {}", stage.name, kMaxChosen,
            kMaxExperts, route->chosen, route->experts);
  if (const auto* experts = std::get_if<ops::Experts>(&body.anchor))
    require(experts->columns % kTileRows == 0 && experts->depth % kTileRows == 0,
            "{}: the GPU takes experts whose sizes are multiples of {}, not {} by {}", stage.name, kTileRows,
            experts->columns, experts->depth);
}

}  // namespace

void fit_target(Plan& plan, const Tuning& tuning, int least_scratch, int least_slot) {
  const Target& target = plan.target;
  require(target.workers >= 1, "target {} has no workers", target.architecture);
  if (!target.is_gpu()) return;
  plan.scratch_bytes = least_scratch;
  int slot = least_slot;
  for (const Stage& stage : plan.program.stages) {
    const Body& body = plan.program.bodies[stage.body];
    check_gpu_runs(stage, body);
    if (stage.matrix >= 0)
      slot = std::max(slot, span_of(body.packing, body.anchor_dtype).slot_bytes(target.has_feeders));
    plan.scratch_bytes = std::max(plan.scratch_bytes,
                                  std::visit([](const auto& op) { return op.scratch_bytes(); }, body.anchor));
  }
  plan.slot_bytes = slot > 0 ? slot : kSlotBytes;
  const int reserved = plan.scratch_bytes + kControlBytes;
  const int most = tuning.ring_slots > 0 ? std::clamp(tuning.ring_slots, kLeastSlots, kMaxSlots) : kMaxSlots;
  plan.ring_slots = std::min((target.shared_bytes - reserved) / plan.slot_bytes, most);
  require(plan.ring_slots >= kLeastSlots,
          "target {} has {} bytes of shared memory a worker, and this plan needs {}", target.architecture,
          target.shared_bytes, reserved + kLeastSlots * plan.slot_bytes);
}

}  // namespace onekernel
