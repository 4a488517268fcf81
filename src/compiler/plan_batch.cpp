// Divides shared memory for the batch kernel, and gives its activations memory.
#include "base/util.h"
#include "compiler/passes.h"

namespace onekernel {

void plan_batch(Plan& plan) {
  // With fewer, too few bytes would be in flight for it to beat steps that take turns.
  constexpr int kLeastSlots = 9;
  constexpr std::int64_t kLine = 256;
  if (!plan.target.is_gpu() || !plan.target.has_feeders) return;
  const Program& program = plan.program;
  BatchPlan batch{.scratch_bytes = std::max(plan.scratch_bytes,
                                            kBatchScratchBytes + (plan.has_routes ? kChoicesBytes : 0)),
                  .offsets = std::vector<std::int64_t>(program.tensors.size(), -1)};
  batch.ring_slots = std::min((plan.target.shared_bytes - batch.shared_bytes()) / kBatchSlotBytes, kMaxSlots);
  batch.ring_slots -= batch.ring_slots % kBatchFeeders;
  if (batch.ring_slots < kLeastSlots) return;

  std::int64_t deepest = 0;
  for (const Body& body : program.bodies) {
    batch.staged_offset = std::max(batch.staged_offset, round_up(kBatchWidth * exchange_bytes(body), kLine));
    if (const auto* matmul = std::get_if<ops::Matmul>(&body.anchor))
      deepest = std::max(deepest, matmul->depth);
    if (const auto* experts = std::get_if<ops::Experts>(&body.anchor))
      deepest = std::max<std::int64_t>(deepest, experts->chosen * padded_depth(experts->depth));
  }
  batch.bytes = batch.staged_offset + kBatchWidth * (2 * row_pitch(deepest) + std::int64_t{4} * kMaxStats);
  for (const Stage& stage : program.stages) {
    const Tensor& output = program.tensors[stage.output];
    batch.offsets[stage.output] = batch.bytes;
    batch.bytes += kBatchWidth * row_pitch(output.columns) * size_of(output.dtype);
  }
  plan.batch = std::move(batch);
}

}  // namespace onekernel
