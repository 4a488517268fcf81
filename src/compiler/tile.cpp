#include "base/util.h"
#include "compiler/attention_neighbours.h"
#include "compiler/passes.h"

namespace onekernel {
namespace {

constexpr std::int64_t kManyUnits = 8;

// A task of a body, before a stage binds its tensors.
struct Cut {
  Interval columns;
  int members = 1;
  Footprint footprint;
  std::vector<std::vector<Interval>> reads;  // for each operand
};

void add_reads(const Body& body, const Formula& formula, Interval columns, Cut& cut) {
  for (const Term& term : formula.terms) {
    const auto* read = std::get_if<term::Read>(&term);
    if (!read || body.operands[read->operand].role != Role::activation) continue;
    for (const Interval& run : read->index.image(columns)) cut.reads[read->operand].push_back(run);
  }
}

// A stage ends with its largest task, so it takes the fewest workers that keep that one as small as it can
// be. The others are free to fill their rings, and add no polling. But a stage of many units each takes all
// workers: it lasts so much longer than a ring takes to fill that the others would only sit idle.
int usual_tasks(std::int64_t units, std::int64_t least_units, int workers) {
  if (units >= kManyUnits * least_units * workers) return workers;
  return static_cast<int>(ceil_div(units, std::max(least_units, ceil_div(units, workers))));
}

// The matmul before attention frees members of its teams at the price of one more tile a task, or of as many
// as free the first. It does not if its weights would no longer fit in registers: then memory hides
// attention.
std::optional<int> tasks_before(const std::vector<Cut>& attention, const Body& body, std::int64_t units,
                                int workers, const Tuning& tuning) {
  const auto* matmul = std::get_if<ops::Matmul>(&body.anchor);
  const int teams = count_of(attention);
  if (matmul == nullptr || teams == 0 || teams >= workers) return std::nullopt;
  const auto tiles_for = [&](std::int64_t members) {
    return ceil_div(units, std::max<std::int64_t>(workers - members * teams, 1));
  };
  const int wanted = std::min(tuning.free_members, attention.front().members);
  const std::int64_t tiles = std::min(tiles_for(wanted), std::max(tiles_for(0) + 1, tiles_for(1)));
  if (tiles * ceil_div(matmul->depth, kSlotColumns) > kGroupTiles) return std::nullopt;
  return static_cast<int>(ceil_div(units, tiles));
}

// `attention` has the cuts of the one that follows it, if any.
std::vector<Cut> cut_body(const Plan& plan, int index, const Tuning& tuning,
                          const std::vector<Cut>& attention = {}) {
  const Body& body = plan.program.bodies[index];
  const int workers = plan.target.workers;
  Tiling tiling = std::visit([](const auto& op) { return op.tiling(); }, body.anchor);
  const bool has_teams = plan.target.is_gpu() && tiling.team_unit > 0;
  if (has_teams) tiling.unit = tiling.team_unit;
  tiling.most_members = std::min(choice_for(index, tuning.members, workers), tiling.most_members);
  const std::int64_t units = ceil_div(body.epilogue.columns, tiling.unit);
  const int usual = tasks_before(attention, body, units, workers, tuning)
                        .value_or(usual_tasks(units, tiling.least_units, workers));
  const int wanted = choice_for(index, tuning.tasks, usual);
  const std::int64_t tasks = std::min<std::int64_t>({wanted, units, workers});
  const auto boundary = [&](std::int64_t task) {
    return std::min(task * units / tasks * tiling.unit, body.epilogue.columns);
  };
  std::vector<Cut> cuts(tasks);
  for (std::int64_t task = 0; task < tasks; ++task) {
    Cut& cut = cuts[task];
    cut.columns = {boundary(task), boundary(task + 1)};
    if (has_teams) cut.members = std::min(static_cast<int>(workers / tasks), tiling.most_members);
    if (tiling.takes_all_workers) cut.members = workers;
    cut.footprint = std::visit([&](const auto& op) { return op.footprint(cut.columns); }, body.anchor);
    cut.reads.resize(body.operands.size());
    for (int i = 0; i < count_of(body.prologues); ++i)
      add_reads(body, body.prologues[i], cut.footprint.inputs[i], cut);
    add_reads(body, body.epilogue, cut.columns, cut);
    for (std::vector<Interval>& runs : cut.reads) runs = joined(std::move(runs));
  }
  return cuts;
}

Task bind_task(const Cut& cut, const Stage& stage, int stage_index) {
  Task task{.stage = stage_index, .columns = cut.columns, .writes = {{stage.output, cut.columns}}};
  for (int i = 0; i < count_of(stage.operands); ++i)
    for (const Interval& run : cut.reads[i]) task.reads.push_back({stage.operands[i], run});
  if (!cut.footprint.cache_read.empty()) task.reads.push_back({stage.cache, cut.footprint.cache_read, true});
  if (!cut.footprint.cache_written.empty()) task.writes.push_back({stage.cache, cut.footprint.cache_written});
  return task;
}

}  // namespace

void tile(Plan& plan, const Tuning& tuning) {
  const Program& program = plan.program;
  std::vector<std::vector<Cut>> cuts;
  cuts.reserve(program.bodies.size());
  for (int body = 0; body < count_of(program.bodies); ++body) cuts.push_back(cut_body(plan, body, tuning));
  const std::vector<int> neighbours = attention_neighbours(plan, tuning);
  std::vector<int> teams(program.bodies.size());
  for (int stage = 0; stage < count_of(program.stages); ++stage) {
    if (neighbours[stage] < stage) continue;
    const int body = program.stages[stage].body;
    const std::vector<Cut>& attention = cuts[program.stages[neighbours[stage]].body];
    if (count_of(attention) <= teams[body]) continue;
    teams[body] = count_of(attention);
    cuts[body] = cut_body(plan, body, tuning, attention);
  }
  for (int stage = 0; stage < count_of(program.stages); ++stage)
    for (const Cut& cut : cuts[program.stages[stage].body])
      for (int member = 0; member < cut.members; ++member)
        plan.tasks.emplace_back(bind_task(cut, program.stages[stage], stage)).team = {member, cut.members};
}

}  // namespace onekernel
