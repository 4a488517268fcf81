// Turns values of a graph into the terms of one formula, down to stored values, weights and the anchor.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "compiler/choose_cuts.h"
#include "ir/formula.h"
#include "onekernel/graph.h"

namespace onekernel {

// What the formulas of one stage share.
struct StageScope {
  const Graph& graph;
  const Cuts& cuts;
  Value stored;  // the value that this stage stores
  Value anchor;
  // The stage's operand for a stored value, a weight, a constant, a gather's matrix or a reduction. For
  // the anchor, it is its experts' biases.
  std::function<int(Value)> operand_of;
  std::vector<IndexMap> arms;  // from output columns to the anchor's, as the epilogue comes to need them
};

class FormulaWriter {
 public:
  // With a `span`, reductions over that many columns become stats. An epilogue takes its stats from
  // `stats_from`. Any other reduction is read from a stage of its own.
  FormulaWriter(StageScope& scope, std::int64_t columns, std::int64_t span = 0,
                FormulaWriter* stats_from = nullptr)
      : scope_(scope), stats_from_(stats_from), formula_{.columns = columns, .span = span} {}

  void set_value(Value value) { formula_.value = write(value, {}); }
  Formula take() { return std::move(formula_); }

 private:
  int write(Value value, const IndexMap& index);
  int write_new(Value value, const IndexMap& index);
  int write_result(const Node& anchor, const IndexMap& index);
  int write_pointwise(const Node& node, const IndexMap& index);
  std::optional<int> stat_for(Value reduce, const IndexMap& index);
  int add(Term term);

  StageScope& scope_;
  FormulaWriter* stats_from_;
  Formula formula_;
  std::map<Value, std::vector<std::pair<IndexMap, int>>> written_;
  std::map<Value, int> stats_;
  int stats_begun_ = 0;
  int depth_ = 0;
};

}  // namespace onekernel
