#include "compiler/formula_writer.h"

#include "base/check.h"
#include "base/util.h"
#include "ir/views.h"
#include "ops/layout.h"

namespace onekernel {
namespace {

// Nested views can multiply terms, and device code grows with them.
constexpr int kMaxTerms = 4096;
// Writing recurses, and must fit in a thread's stack.
constexpr int kMaxDepth = 500;

}  // namespace

int FormulaWriter::add(Term term) {
  require(count_of(formula_.terms) < kMaxTerms, "{}: more than {} operations fuse into one formula",
          scope_.graph[scope_.stored].scope, kMaxTerms);
  return intern(formula_.terms, std::move(term));
}

int FormulaWriter::write(Value value, const IndexMap& index) {
  for (const auto& [known, term] : written_[value])
    if (known == index) return term;
  require(++depth_ <= kMaxDepth, "{}: a chain of more than {} operations fuses into one formula",
          scope_.graph[scope_.stored].scope, kMaxDepth);
  const int term = write_new(value, index);
  --depth_;
  written_[value].emplace_back(index, term);
  return term;
}

int FormulaWriter::write_new(Value value, const IndexMap& index) {
  const Node& node = scope_.graph[value];
  if (value == scope_.anchor) return write_result(node, index);
  if (value == scope_.stored || !scope_.cuts.contains(value)) {
    if (is_pointwise(node)) return write_pointwise(node, index);
    if (const auto* input = node.as<prim::Input>()) return add(term::Field{input->field});
    if (const auto* constant = node.as<prim::Constant>(); constant && constant->values.size() == 1)
      return add(term::Literal{constant->values[0]});
    if (node.as<prim::Gather>())
      return add(
          term::Read{scope_.operand_of(value), index, scope_.graph[node.inputs[1]].as<prim::Input>()->field});
    if (node.as<prim::Reduce>())
      if (const std::optional<int> stat = (stats_from_ ? stats_from_ : this)->stat_for(value, index))
        return add(term::Stat{*stat});
  }
  return add(term::Read{scope_.operand_of(value), index, std::nullopt});
}

int FormulaWriter::write_result(const Node& anchor, const IndexMap& index) {
  const int result = add(term::Result{intern(scope_.arms, index)});
  if (!anchor.as<prim::Experts>() || anchor.inputs.size() < 4) return result;
  const int bias = add(term::Read{scope_.operand_of(scope_.anchor),
                                  index.then({0, {{.modulus = anchor.type.dims[1]}}}), TokenField::expert});
  return add(term::Apply{Math::add, result, bias});
}

int FormulaWriter::write_pointwise(const Node& node, const IndexMap& index) {
  std::vector<int> operands;
  operands.reserve(node.inputs.size());
  for (int i = 0; i < count_of(node.inputs); ++i)
    operands.push_back(write(node.inputs[i], index.followed_by(operand_map(scope_.graph, node, i))));
  if (const auto* elementwise = node.as<prim::Elementwise>())
    return add(term::Apply{elementwise->math, operands.front(), operands.back()});
  // Only a concat has more than one operand left.
  int term = operands.back();
  for (int part = count_of(operands) - 2; part >= 0; --part) {
    const PartTest test = part_test(scope_.graph, node, part);
    term = add(term::Choose{index.followed_by(test.index), test.bound, operands[part], term});
  }
  return term;
}

// A reduction can be a stat if it runs over this formula's own spans, and each column wants its own span's.
std::optional<int> FormulaWriter::stat_for(Value reduce, const IndexMap& index) {
  const Node& node = scope_.graph[reduce];
  const Type& reduced = scope_.graph[node.inputs[0]].type;
  if (reduced.columns() != formula_.columns || reduced.dims.back() != formula_.span) return std::nullopt;
  if (formula_.span != formula_.columns)
    for (std::int64_t column = 0; column < formula_.columns; ++column)
      if (index(column) != column / formula_.span) return std::nullopt;
  if (const auto known = stats_.find(reduce); known != stats_.end()) return known->second;
  if (stats_begun_ == kMaxStats) return std::nullopt;
  ++stats_begun_;
  const int term = write(node.inputs[0], {});
  return stats_[reduce] = intern(formula_.stats, Stat{node.as<prim::Reduce>()->reduction, term});
}

}  // namespace onekernel
