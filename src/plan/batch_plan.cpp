#include "plan/batch_plan.h"

#include <set>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {

std::optional<int> plain_input(const Body& body) {
  if (!std::holds_alternative<ops::Matmul>(body.anchor)) return std::nullopt;
  const Formula& input = body.prologues.at(0);
  const auto* read = std::get_if<term::Read>(&input.terms[input.value]);
  if (read == nullptr || !read->index.chain.empty() || !input.stats.empty()) return std::nullopt;
  const Signature& operand = body.operands[read->operand];
  // Past a row's end, a block must hold zeros.
  const bool fits = operand.role == Role::activation && operand.dtype == body.anchor_dtype &&
                    input.columns % kBlockColumns == 0;
  return fits ? std::optional(read->operand) : std::nullopt;
}

void verify(const BatchPlan& batch, const Program& program, const TaskGraph& graph) {
  for (const Worker& worker : graph.workers)
    for (int i = 1; i < count_of(worker.tasks); ++i)
      ensure(graph.tasks[worker.tasks[i - 1]].stage < graph.tasks[worker.tasks[i]].stage,
             "batch plan: task {} is not in a later stage than the one before it", worker.tasks[i]);

  std::int64_t used = batch.staged_offset;
  for (const Stage& stage : program.stages) {
    const Body& body = program.bodies[stage.body];
    ensure(kBatchWidth * exchange_bytes(body) <= batch.staged_offset,
           "batch plan: the exchange of {} is too small", stage.name);
    if (stage.matrix < 0 || plain_input(body)) continue;
    const auto* experts = std::get_if<ops::Experts>(&body.anchor);
    ensure(experts == nullptr || batch.scratch_bytes >= kBatchScratchBytes + kChoicesBytes,
           "batch plan: {} has no scratch for its choices", stage.name);
    const std::int64_t row_bytes = 2 * padded_depth(program.tensors[stage.matrix].columns);
    const std::int64_t token_bytes = experts ? experts->chosen * row_bytes : row_bytes + 4LL * kMaxStats;
    used = std::max(used, batch.staged_offset + kBatchWidth * token_bytes);
  }
  std::set<int> written;
  for (const Stage& stage : program.stages) {
    for (const int operand : stage.operands)
      ensure(program.tensors[operand].role != Role::activation || written.contains(operand),
             "batch plan: {} reads {}, which is not there", stage.name, program.tensors[operand].name);
    const Tensor& output = program.tensors[stage.output];
    ensure(batch.offsets.at(stage.output) >= used, "batch plan: the output of {} overlaps earlier memory",
           stage.name);
    used = batch.offsets[stage.output] + kBatchWidth * row_pitch(output.columns) * size_of(output.dtype);
    written.insert(stage.output);
  }
  ensure(used <= batch.bytes, "batch plan: its workspace is too small");
}

}  // namespace onekernel
