// Follows the indices of a top k through the weights that they look up to the products with those.
#pragma once

#include <map>
#include <optional>

#include "lift/leaves.h"
#include "lift/routes.h"

namespace onekernel::lift {

class ExpertReader {
 public:
  ExpertReader(const Trace& trace, Fixed& fixed, RowWriter& writer, Leaves& leaves, RouteWriter& routes);

  [[nodiscard]] bool holds(Value value) const { return chosen_.contains(value); }

  // Each takes a value of the trace, and throws an InputError if no route and experts compute that.
  void begin(Value indices, const PerToken& scores);
  // The largest scores, once `begin` has had their indices.
  PerToken weights(Value indices);
  // A value whose other operands are fixed.
  void follow(Value value);
  // A value whose other operand is `x`.
  PerToken end(Value value, const PerToken& x);

 private:
  struct Chosen {
    enum class Kind : std::uint8_t { indices, rows, other_integers };
    Kind kind = Kind::other_integers;
    Value route = 0;
    // Its keys are a token's choices, and its columns those of a row of the table.
    Layout layout;
    Value table = 0;  // of the trace, with a row for each expert
  };

  [[nodiscard]] std::int64_t experts_of(const Chosen& chosen) const;
  Chosen computed(const tensor::Node& node);
  [[nodiscard]] Chosen looked_up(const tensor::Node& node) const;
  [[nodiscard]] Part part_of(const Chosen& chosen, const Layout& order) const;
  PerToken product(const tensor::Node& node, const PerToken& x);
  PerToken biased(const tensor::Node& node, const PerToken& x);

  const tensor::Graph& graph_;
  Fixed& fixed_;
  RowWriter& writer_;
  Leaves& leaves_;
  RouteWriter& routes_;
  std::int64_t length_;
  std::map<Value, Chosen> chosen_;
};

}  // namespace onekernel::lift
