// Chooses the stages that a prompt needs, and gives their activations memory.
#include <map>

#include "base/check.h"
#include "base/util.h"
#include "compiler/passes.h"
#include "onekernel/model.h"

namespace onekernel {
namespace {

constexpr std::int64_t kWideAlignment = 1024;

// The bytes that a stage stages for so many tokens, or nothing if the wide kernel lacks its operator.
std::optional<std::int64_t> staged_bytes(const Anchor& anchor, int rows) {
  using Bytes = std::optional<std::int64_t>;
  return std::visit(
      Match{[](const ops::Map&) -> Bytes { return 0; }, [](const ops::Reduce&) -> Bytes { return 0; },
            [](const ops::Route&) -> Bytes { return 0; }, [](const ops::Permute&) -> Bytes { return 0; },
            [&](const ops::Matmul& op) -> Bytes { return 2 * row_pitch(op.depth) * rows; },
            // Each row also has the choice that it is for.
            [&](const ops::Experts& op) -> Bytes {
              return (2 * row_pitch(op.depth) + 4) * wide_expert_rows(rows, op.experts, op.chosen);
            },
            [&](const ops::Attention& op) -> Bytes { return 2 * row_pitch(op.head_size) * op.heads * rows; },
            [](const auto&) -> Bytes { return std::nullopt; }},
      anchor);
}

// The lowest place that is free. `used` has the ends of those that are not, by their beginnings.
std::int64_t take_place(std::map<std::int64_t, std::int64_t>& used, std::int64_t bytes) {
  std::int64_t place = 0;
  for (const auto& [begin, end] : used) {
    if (begin - place >= bytes) break;
    place = end;
  }
  used[place] = place + bytes;
  return place;
}

}  // namespace

void plan_wide(Plan& plan, const Tuning& tuning) {
  if (!plan.target.is_gpu() || !plan.target.has_feeders || plan.target.shared_bytes < kWideSharedBytes ||
      tuning.wide_rows == 0)
    return;
  const Program& program = plan.program;
  WidePlan wide{.rows = static_cast<int>(round_up(tuning.wide_rows, kWidePlotTokens)),
                .offsets = std::vector<std::int64_t>(program.tensors.size(), -1)};
  // It counts an expert's tokens in 16 bits.
  require(!plan.has_routes || wide.rows < 1 << 16, "experts cannot have chunks of {} tokens", wide.rows);
  std::vector<int> last_reader(program.tensors.size(), -1);
  // A draft reads a target's features later.
  if (program.carried < 0 && program.outputs.contains(kFeatures))
    last_reader[program.outputs.at(kFeatures)] = count_of(program.stages);
  std::int64_t most_staged = 0;
  for (int index = count_of(program.stages) - 1; index >= 0; --index) {
    const Stage& stage = program.stages[index];
    const bool is_read = last_reader[stage.output] >= 0;
    if (!is_read && stage.cache < 0) continue;
    const std::optional<std::int64_t> staged = staged_bytes(program.bodies[stage.body].anchor, wide.rows);
    if (!staged) return;
    most_staged = std::max(most_staged, *staged);
    wide.stages.insert(wide.stages.begin(), {index, !is_read});
    for (const int operand : stage.operands) last_reader[operand] = std::max(last_reader[operand], index);
  }
  if (wide.stages.empty()) return;

  std::map<std::int64_t, std::int64_t> used;
  for (const auto& [index, only_cache] : wide.stages) {
    const Stage& stage = program.stages[index];
    if (!only_cache) {
      const Tensor& output = program.tensors[stage.output];
      const std::int64_t bytes =
          round_up(wide.rows * row_pitch(output.columns) * size_of(output.dtype), kWideAlignment);
      wide.offsets[stage.output] = take_place(used, bytes);
      wide.stats_offset = std::max(wide.stats_offset, wide.offsets[stage.output] + bytes);
    }
    for (const int operand : stage.operands)
      if (last_reader[operand] == index) used.erase(wide.offsets[operand]);
  }
  wide.staged_offset = wide.stats_offset + std::int64_t{wide.rows} * kMaxStats * 4;
  wide.bytes = wide.staged_offset + most_staged;
  plan.wide = std::move(wide);
}

}  // namespace onekernel
