#include <algorithm>
#include <map>

#include "base/util.h"
#include "tensor/compiler/custom_stage.h"
#include "tensor/compiler/passes.h"

namespace onekernel::tensor {
namespace {

// Tasks begin at multiples of so many rows of a batch, and columns.
struct Units {
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

Units units_of(const Body& body, const Speeds& speeds) {
  // 64 columns of a 16-bit tensor are a cache line.
  constexpr std::int64_t kLine = 64;
  if (body.kind == Kind::matmul && body.extents[Loop::row] > kFewRows) return {kMatmulSide, kMatmulSide};
  if (body.kind == Kind::matmul)
    return {kFewRows, reads_along(body.terms, body.right, Loop::column, Loop::depth) ? speeds.run : 8};
  // Each task of a row works out its stats again.
  return {1, body.stats.empty() ? kLine : round_up(ceil_div(body.extents[Loop::depth], 4), kLine)};
}

// The fewest pieces, up to `most`, that keep the largest as small as it can be.
std::int64_t pieces_of(std::int64_t units, std::int64_t most) {
  return ceil_div(units, ceil_div(units, most));
}

Interval piece(std::int64_t index, std::int64_t pieces, std::int64_t unit, std::int64_t extent) {
  const std::int64_t units = ceil_div(extent, unit);
  return {index * units / pieces * unit, std::min((index + 1) * units / pieces * unit, extent)};
}

// Tasks with their rows and columns.
std::vector<Task> cut_body(const Body& body, int workers, const Speeds& speeds) {
  const std::int64_t batches = body.extents[Loop::batch];
  const std::int64_t rows = body.extents[Loop::row];
  const std::int64_t columns = body.extents[Loop::column];
  // However small a scatter is, each line of it goes on as soon as its own updates are there.
  const bool spreads = body.kind == Kind::scatter && speeds.spreads_scatters;
  const double worth = spreads ? workers : work_of(body, batches * rows, columns) / speeds.task;
  const auto wanted = static_cast<std::int64_t>(std::clamp(worth, 1.0, static_cast<double>(workers)));
  std::vector<Task> tasks;
  // A small batch stays whole, so that what follows from it alone can run on the same worker.
  if (batches >= wanted || (!spreads && work_of(body, rows, columns) < speeds.hand_off / 2)) {
    const std::int64_t pieces = pieces_of(batches, wanted);
    for (std::int64_t i = 0; i < pieces; ++i)
      tasks.push_back({.columns = {0, columns}, .rows = piece(i, pieces, rows, batches * rows)});
    return tasks;
  }

  const Units units = units_of(body, speeds);
  const std::int64_t row_units = ceil_div(rows, units.rows);
  const std::int64_t column_units = ceil_div(columns, units.columns);
  const std::int64_t most = wanted / batches;
  std::int64_t down = 1;
  std::int64_t across = 1;
  const auto largest = [&](std::int64_t row_pieces, std::int64_t column_pieces) {
    return work_of(body, ceil_div(row_units, row_pieces) * units.rows,
                   std::min(ceil_div(column_units, column_pieces) * units.columns, columns));
  };
  // Of equal cuts the last wins, whose tasks have whole rows and so the tightest regions.
  for (std::int64_t tried = 1; tried <= std::min(most, row_units); ++tried) {
    if (largest(tried, most / tried) > largest(down, across)) continue;
    down = pieces_of(row_units, tried);
    across = pieces_of(column_units, most / tried);
  }
  for (std::int64_t batch = 0; batch < batches; ++batch)
    for (std::int64_t i = 0; i < down * across; ++i) {
      const Interval own = piece(i / across, down, units.rows, rows);
      tasks.push_back({.columns = piece(i % across, across, units.columns, columns),
                       .rows = {batch * rows + own.begin, batch * rows + own.end}});
    }
  return tasks;
}

// How many workers each stage may take. Matmuls of few rows that can start together, such as a gate and its
// partner, divide the workers: each worker then waits for an input once, and not once for each of them.
std::vector<int> shares_of(const Program& program, int workers) {
  // With fewer for each stage, rounding would cost more than those waits.
  constexpr int kLeastShare = 8;
  std::vector<int> written_at(program.tensors.size());
  std::map<int, std::vector<int>> siblings;  // by the stages on the longest path to them
  for (int index = 0; index < count_of(program.stages); ++index) {
    const Stage& stage = program.stages[index];
    int level = written_at[stage.output];
    for (const int operand : stage.operands) level = std::max(level, written_at[operand]);
    written_at[stage.output] = level + 1;
    const Body& body = program.bodies[stage.body];
    if (body.kind == Kind::matmul && body.extents[Loop::row] <= kFewRows) siblings[level].push_back(index);
  }
  const auto work = [&](int stage) {
    const Body& body = program.bodies[program.stages[stage].body];
    return work_of(body, body.extents[Loop::batch] * body.extents[Loop::row], body.extents[Loop::column]);
  };
  std::vector<int> shares(program.stages.size(), workers);
  for (const auto& [level, stages] : siblings) {
    if (count_of(stages) * kLeastShare > workers) continue;
    double total = 0;
    for (const int stage : stages) total += work(stage);
    for (const int stage : stages)
      shares[stage] = std::max(1, static_cast<int>(work(stage) / total * workers));
  }
  return shares;
}

// With operand numbers in place of tensors.
void add_regions(const Body& body, Task& task) {
  if (body.custom) return add_custom_regions(*body.custom, task);
  const std::vector<Interval> bounds = bounds_within(body.terms, box_of(body, task));
  std::vector<std::vector<Interval>> reads(body.operands.size());
  for (const Term& term : body.terms)
    if (const auto* read = term.as<term::Read>()) reads[read->operand].push_back(bounds[read->index]);
  for (int operand = 0; operand < count_of(reads); ++operand)
    for (const Interval& span : joined(reads[operand])) task.reads.push_back({operand, span});
  task.writes = {{0, bounds[body.address]}};
}

// Bounds can be looser than the indices, which never leave their tensor.
void bind(Region& region, int tensor, const Program& program) {
  region = {tensor,
            {std::max<std::int64_t>(region.columns.begin, 0),
             std::min(region.columns.end, program.tensors[tensor].size)}};
}

}  // namespace

double work_of(const Body& body, std::int64_t rows, std::int64_t columns) {
  // A guess, since the code is the user's. With less, a costly operator would stay on few workers.
  constexpr double kCustomTerms = 16;
  if (body.custom)
    return kCustomTerms * static_cast<double>(rows) * static_cast<double>(body.custom->elements_a_tile);
  const auto terms = static_cast<double>(body.terms.size());
  const auto depth = static_cast<double>(body.extents[Loop::depth]);
  const double elements = static_cast<double>(rows) * static_cast<double>(columns);
  if (body.kind == Kind::scatter) return elements * depth * terms;
  const double others = (elements + (body.stats.empty() ? 0 : static_cast<double>(rows) * depth)) * terms;
  if (body.kind == Kind::map) return others;
  // Reading both operands, and products that take an eighth of a term each.
  const auto batches =
      static_cast<double>(ceil_div(rows, std::max<std::int64_t>(body.extents[Loop::row], 1)));
  const double reads = static_cast<double>(rows) + batches * static_cast<double>(columns);
  return others + (reads + elements / 8) * depth;
}

void tile(Plan& plan, const Speeds& speeds) {
  const Program& program = plan.program;
  const std::vector<int> shares = shares_of(program, speeds.workers);
  std::map<std::pair<int, int>, std::vector<Task>> cuts;  // by body and share
  for (int index = 0; index < count_of(program.stages); ++index) {
    const Stage& stage = program.stages[index];
    std::vector<Task>& cut = cuts[{stage.body, shares[index]}];
    if (cut.empty()) {
      cut = cut_body(program.bodies[stage.body], shares[index], speeds);
      for (Task& task : cut) add_regions(program.bodies[stage.body], task);
    }
    for (Task task : cut) {
      task.stage = index;
      for (Region& region : task.reads) bind(region, stage.operands[region.tensor], program);
      bind(task.writes[0], stage.output, program);
      plan.tasks.push_back(std::move(task));
    }
  }
}

}  // namespace onekernel::tensor
