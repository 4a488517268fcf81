#include "ops/cpu/task_view.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/convert.h"

namespace onekernel::cpu {
namespace {

constexpr std::int64_t kBatch = 1024;  // values that wait on the stack

}  // namespace

PreparedBody::PreparedBody(const Body& source, Instructions instructions)
    : body(&source),
      epilogue(source.epilogue),
      workspace_size(epilogue.workspace_size()),
      kernels(kernels_for(instructions, source.packing.is_plain() ? source.anchor_dtype : DType::float32)) {
  for (const Formula& formula : source.prologues) {
    ensure(count_of(formula.stats) <= kMaxStats, "a formula has {} stats", formula.stats.size());
    workspace_size = std::max(workspace_size, prologues.emplace_back(formula).workspace_size());
  }
}

TaskView::TaskView(const BoundStage& stage, const Task& task, const Tokens& tokens, Scratch& scratch)
    : stage_(stage), columns_(task.columns), team_(task.team), tokens_(tokens), scratch_(scratch) {
  scratch.release();
  workspace_ = scratch.take<float>(stage.prepared->workspace_size);
  stats_ = scratch.take<float>(std::int64_t{kMaxWidth + 1} * kMaxStats);
}

Leaves TaskView::leaves(int token, int stats_row) const {
  return {.operands = stage_.operands,
          .token = token,
          .id = tokens_.id[token],
          .position = tokens_.position[token],
          .carry = tokens_.carry[token],
          .given = tokens_.sequences[tokens_.seat[token]].given,
          .stats = stats_ + std::int64_t{stats_row} * kMaxStats};
}

void TaskView::input(int prologue, int token, Interval columns, float* out) const {
  stage_.prepared->prologues[prologue].evaluate(leaves(token, prologue == 0 ? token : kMaxWidth), columns,
                                                out, workspace_);
}

void TaskView::round(float* values, std::int64_t count) const {
  if (anchor_dtype() == DType::float32) return;
  std::array<std::uint16_t, kBatch> narrow;  // NOLINT(*-member-init): written before it is read
  for (std::int64_t done = 0; done < count; done += kBatch) {
    const std::int64_t batch = std::min(kBatch, count - done);
    convert(values + done, DType::float32, narrow.data(), anchor_dtype(), batch);
    convert(narrow.data(), anchor_dtype(), values + done, DType::float32, batch);
  }
}

void TaskView::finish(int token, Interval columns, const float* results, int arms, int expert) const {
  Leaves known = leaves(token, token);
  known.arms = arms;
  known.expert = expert;
  std::array<float, kBatch> values;  // NOLINT(*-member-init): written before it is read
  for (std::int64_t begin = columns.begin; begin < columns.end; begin += kBatch) {
    const Interval batch{begin, std::min(begin + kBatch, columns.end)};
    if (results != nullptr) known.results = results + (begin - columns.begin) * arms;
    stage_.prepared->epilogue.evaluate(known, batch, values.data(), workspace_);
    store(token, batch, values.data());
  }
}

void TaskView::store(int token, Interval columns, const float* values) const {
  const DType dtype = stage_.prepared->body->output_dtype;
  convert(values, DType::float32,
          stage_.output + token * stage_.output_token_bytes + columns.begin * size_of(dtype), dtype,
          columns.size());
}

}  // namespace onekernel::cpu
