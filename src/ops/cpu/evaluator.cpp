#include "ops/cpu/evaluator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/convert.h"
#include "base/util.h"
#include "ir/math.h"
#include "ops/layout.h"

namespace onekernel::cpu {
namespace {

// Columns that a term is computed for at once. More would spread the cost of dispatch, but a formula's terms
// should fit in the first-level cache together.
constexpr std::int64_t kChunk = 256;

template <Math Function>
void apply_to_all(const float* a, const float* b, float* out, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) out[i] = compute(Function, a[i], b[i]);
}

constexpr auto kApply = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array{apply_to_all<static_cast<Math>(Index)>...};
}(std::make_index_sequence<kMathFunctions>());

template <Math Function>
float fold(float start, const float* values, std::int64_t count) {
  constexpr std::int64_t kLanes = 16;
  std::array<float, kLanes> lanes{};
  lanes.fill(start);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    apply_to_all<Function>(lanes.data(), values + i, lanes.data(), kLanes);
  apply_to_all<Function>(lanes.data(), values + i, lanes.data(), count - i);
  for (const float lane : lanes) start = compute(Function, start, lane);
  return start;
}

int value_of(TokenField field, const Leaves& leaves) {
  return std::array{leaves.id, leaves.position, leaves.carry, leaves.given, leaves.expert}.at(
      static_cast<std::size_t>(field));
}

// Reads `count` neighbouring columns of the row that `read` names.
void read_columns(const term::Read& read, const Leaves& leaves, std::int64_t first, std::int64_t count,
                  float* out) {
  const Operand& operand = leaves.operands[read.operand];
  const std::byte* data = operand.data + leaves.token * operand.token_bytes;
  const int size = size_of(operand.dtype);
  if (read.row == TokenField::carry) data += leaves.carry * operand.columns * size;
  if (!read.row || read.row == TokenField::carry)
    return convert(data + first * size, operand.dtype, out, DType::float32, count);
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t column = first + done;
    const std::int64_t in_block = std::min(count - done, kBlockColumns - column % kBlockColumns);
    convert(data + packed_index(value_of(*read.row, leaves), column, operand.columns) * size, operand.dtype,
            out + done, DType::float32, in_block);
    done += in_block;
  }
}

}  // namespace

float reduce(Reduction reduction, const float* values, std::int64_t count) {
  return reduction == Reduction::sum
             ? fold<Math::add>(0, values, count)
             : fold<Math::maximum>(-std::numeric_limits<float>::infinity(), values, count);
}

std::vector<Evaluator::Run> Evaluator::runs_of(const IndexMap& map, std::int64_t columns) {
  std::vector<Run> runs;
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::int64_t at = map(column);
    Run* last = runs.empty() ? nullptr : &runs.back();
    if (last != nullptr && last->columns.size() == 1) last->stride = at - last->first;
    if (last != nullptr && at == last->first + last->columns.size() * last->stride) {
      ++last->columns.end;
    } else {
      runs.push_back({{column, column + 1}, at, 0});
    }
  }
  return runs;
}

Evaluator::Evaluator(Formula formula) : formula_(std::move(formula)), runs_(formula_.terms.size()) {
  if (formula_.terms.empty()) return;  // the epilogue of an operator that has no use for one
  std::vector<bool> uniform;
  for (int i = 0; i < count_of(formula_.terms); ++i) {
    const auto stays_put = [&](const IndexMap& map) {
      runs_[i] = runs_of(map, formula_.columns);
      return runs_[i].size() == 1 && runs_[i].front().stride == 0;
    };
    uniform.push_back(
        std::visit(Match{[&](const term::Read& t) -> bool { return stays_put(t.index); },
                         [&](const term::Choose& t) {
                           return stays_put(t.index) && uniform[t.below] && uniform[t.otherwise];
                         },
                         [&](const term::Apply& t) { return uniform[t.a] && uniform[t.b]; },
                         [](const term::Result&) { return false; }, [](const auto&) { return true; }},
                   formula_.terms[i]));
  }
  for (const Stat& stat : formula_.stats) passes_.push_back({.root = stat.term});
  passes_.push_back({.root = formula_.value});
  for (Pass& pass : passes_) {
    const std::vector<bool> used = terms_under(formula_, pass.root);
    for (int i = 0; i <= pass.root; ++i)
      if (used[i]) (uniform[i] ? pass.uniform : pass.varying).push_back(i);
  }
}

std::int64_t Evaluator::workspace_size() const { return count_of(formula_.terms) * kChunk; }

void Evaluator::evaluate(const Leaves& leaves, Interval columns, float* out, float* workspace) const {
  const std::int64_t span = formula_.stats.empty() ? columns.size() : formula_.span;
  for (std::int64_t begin = columns.begin; begin < columns.end; begin += span, out += span) {
    for (int i = 0; i < count_of(passes_); ++i) {
      run_pass(passes_[i], leaves, {begin, begin + span}, out, workspace);
      if (i < count_of(formula_.stats)) leaves.stats[i] = reduce(formula_.stats[i].reduction, out, span);
    }
  }
}

void Evaluator::run_pass(const Pass& pass, const Leaves& leaves, Interval columns, float* out,
                         float* workspace) const {
  for (const int index : pass.uniform) {
    float* values = workspace + index * kChunk;
    compute_term(index, leaves, {columns.begin, columns.begin + 1}, workspace);
    std::fill_n(values, std::min(kChunk, columns.size()), float{values[0]});
  }
  Leaves chunk_leaves = leaves;
  for (std::int64_t begin = columns.begin; begin < columns.end; begin += kChunk) {
    const Interval chunk{begin, std::min(begin + kChunk, columns.end)};
    for (const int index : pass.varying) compute_term(index, chunk_leaves, chunk, workspace);
    out = std::copy_n(workspace + pass.root * kChunk, chunk.size(), out);
    if (leaves.results != nullptr) chunk_leaves.results += chunk.size() * leaves.arms;
  }
}

// Calls `use` with each run of a term's map, cut to `columns` and counted from their beginning.
template <class Use>
void Evaluator::for_each_run(int index, Interval columns, Use use) const {
  const std::vector<Run>& runs = runs_[index];
  auto run = std::ranges::partition_point(runs, [&](const Run& r) { return r.columns.end <= columns.begin; });
  for (; run != runs.end() && run->columns.begin < columns.end; ++run) {
    const std::int64_t begin = std::max(run->columns.begin, columns.begin);
    const std::int64_t end = std::min(run->columns.end, columns.end);
    use(Run{{begin - columns.begin, end - columns.begin},
            run->first + (begin - run->columns.begin) * run->stride,
            run->stride});
  }
}

void Evaluator::compute_term(int index, const Leaves& leaves, Interval columns, float* workspace) const {
  const auto values = [&](int term) { return workspace + term * kChunk; };
  float* out = values(index);
  const auto read = [&](const term::Read& t) {
    for_each_run(index, columns, [&](const Run& run) {
      float* to = out + run.columns.begin;
      const std::int64_t count = run.columns.size();
      if (run.stride == 1) return read_columns(t, leaves, run.first, count, to);
      for (std::int64_t i = 0; i < count; ++i) {
        if (run.stride == 0 && i > 0) {
          to[i] = to[0];
        } else {
          read_columns(t, leaves, run.first + i * run.stride, 1, to + i);
        }
      }
    });
  };
  const auto choose = [&](const term::Choose& t) {
    for_each_run(index, columns, [&](const Run& run) {
      std::int64_t at = run.first;
      for (std::int64_t i = run.columns.begin; i < run.columns.end; ++i, at += run.stride)
        out[i] = values(at < t.bound ? t.below : t.otherwise)[i];
    });
  };
  std::visit(Match{read, choose,
                   // These three are always uniform, so they are asked for one column.
                   [&](const term::Literal& t) { *out = t.value; },
                   [&](const term::Field& t) { *out = static_cast<float>(value_of(t.field, leaves)); },
                   [&](const term::Stat& t) { *out = leaves.stats[t.stat]; },
                   [&](const term::Result& t) {
                     for (std::int64_t i = 0; i < columns.size(); ++i)
                       out[i] = leaves.results[i * leaves.arms + t.arm];
                   },
                   [&](const term::Apply& t) {
                     kApply.at(static_cast<std::size_t>(t.math))(values(t.a), values(t.b), out,
                                                                 columns.size());
                   }},
             formula_.terms[index]);
}

}  // namespace onekernel::cpu
