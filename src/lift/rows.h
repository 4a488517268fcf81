// Writes a step graph. Views stay layouts until something computes with them, so most never become nodes,
// and what is repeated is computed once.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "lift/layout.h"
#include "onekernel/graph.h"

namespace onekernel::lift {

// A tensor without its token axis: the elements that are left, as columns of a step graph's value.
struct Rows {
  Value value = 0;
  Layout columns;

  [[nodiscard]] std::int64_t size() const { return columns.size(); }
};

// A tensor with one token axis, whose steps are `pitch` apart in its flat index.
struct PerToken {
  Rows rows;
  std::int64_t pitch = 0;
};

class RowWriter {
 public:
  Graph& graph() { return graph_; }
  Value field(TokenField field);

  [[nodiscard]] Rows whole(Value value) const;
  Rows number(float value, std::int64_t columns);
  // If the rows are all one constant.
  [[nodiscard]] std::optional<float> number_in(const Rows& rows) const;

  // A value of these dims that holds the columns in order.
  Value value_of(const Rows& rows, const Dims& dims);
  // The columns that `layout` lists.
  Rows pick(const Rows& rows, const Layout& layout);
  // The same rows, in a layout that `split` cuts there.
  std::pair<Value, Halves> halves(const Rows& rows, std::int64_t inner);

  // With the meaning of the tensor graph, on floats. Booleans are 0 and 1. Without a dtype, the operands
  // decide it. There is no answer for a function that a step cannot compute.
  std::optional<Rows> apply(tensor::Function function, const std::vector<Rows>& operands,
                            std::optional<DType> dtype = {});
  Rows apply(Math math, const std::vector<Rows>& operands, std::optional<DType> dtype = {});
  Rows select(const Rows& condition, const Rows& a, const Rows& b, std::optional<DType> dtype);
  Rows cast(const Rows& rows, DType dtype);
  // Each part is `outer` runs of columns, and the result takes a run from each in turn.
  Rows concat(const std::vector<Rows>& parts, std::int64_t outer);
  Rows reduce(Reduction reduction, const Rows& rows, std::int64_t span);

 private:
  Rows with(Math math, const Rows& x, float value, std::optional<DType> dtype = {});
  std::optional<Rows> shortcut(Math math, const Rows& a, const Rows& b, std::optional<DType> dtype);
  std::optional<Rows> power(const Rows& x, float exponent, std::optional<DType> dtype);
  Rows flat(const Rows& rows) { return whole(value_of(rows, {rows.size()})); }

  Graph graph_;
  std::map<TokenField, Value> fields_;
  // Matmuls are merged only if their input is one and the same value.
  std::map<std::tuple<Value, Layout, Dims>, Value> values_;
};

}  // namespace onekernel::lift
