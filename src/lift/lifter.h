// Goes through a trace from the ids on, and writes what each value is for one token.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "lift/attention.h"
#include "lift/experts.h"

namespace onekernel::lift {

struct Range {
  double least = 0;
  double most = 0;
};

class Lifter {
 public:
  Lifter(const Trace& trace, DType dtype, bool outline);

  // The graph has dead nodes.
  std::pair<Graph, std::shared_ptr<Weights>> run() &&;

 private:
  [[nodiscard]] const TopK* top_k_with(Value result) const;
  void lift(Value value);
  void lift(const TopK& top, Value result);
  [[nodiscard]] std::optional<DType> dtype_of(Value value) const;
  Rows operand(Value value, std::int64_t pitch);

  PerToken view(const PerToken& x, const Layout& layout);
  PerToken apply(Value value);
  PerToken cast(const tensor::Node& node);
  PerToken concat(const tensor::Node& node);
  PerToken reduce(const tensor::Node& node);
  PerToken linear(const tensor::Node& node);
  std::optional<PerToken> own_product(const tensor::Node& node);
  std::optional<Value> row_of(Value value);

  // In integers.cpp.
  void check_exact(Value value);
  Range range_of(Value value);
  PerToken running_count(Value value);
  PerToken gather(const tensor::Node& node);
  Rows look_up(Value table, Value index);

  const Trace& trace_;
  const tensor::Graph& graph_;
  DType dtype_;
  std::int64_t length_;
  std::vector<std::vector<Value>> users_;  // among the values that the logits need
  Fixed fixed_;
  RowWriter writer_;
  Leaves leaves_;
  AttentionReader attention_;
  RouteWriter routes_;
  ExpertReader experts_;
  std::map<Value, PerToken> lifted_;
  std::map<Value, Range> ranges_;  // of those that are integers
};

}  // namespace onekernel::lift
