// The values of a trace that do not depend on its ids: weights, constants, masks, functions of positions.
#pragma once

#include <optional>
#include <vector>

#include "lift/lift.h"

namespace onekernel::lift {

// Elements of a value, by their flat index.
struct Part {
  Value value = 0;
  Layout layout;
  auto operator<=>(const Part&) const = default;
};

class Fixed {
 public:
  explicit Fixed(const Trace& trace) : trace_(trace), graph_(trace.graph) {}

  // The trace's graph, which takes further values to evaluate.
  tensor::Graph& graph() { return graph_; }

  bool uses_ids(Value value) { return sources(value).ids; }
  bool uses_parameters(Value value) { return sources(value).parameters; }
  // Random parameters have no values yet.
  bool can_evaluate(Value value) { return !trace_.random_weights || !uses_parameters(value); }

  // The same elements, from under as many views and casts as will go. Axes may be split.
  [[nodiscard]] Part under_views(Part part) const;
  // False only if the elements are sure to be the same along the part's first axis.
  [[nodiscard]] bool may_vary(const Part& part) const;
  // If the value is one number, repeated.
  std::optional<float> only_number(Value value);

  // Computes nothing but these elements where it can, so a row of a huge mask is cheap. What the trace rounds
  // to its own 16-bit dtype stays float32.
  std::vector<float> evaluate(const Part& part);

 private:
  struct Sources {
    bool ids = false;
    bool parameters = false;
  };
  Sources sources(Value value);

  const Trace& trace_;
  tensor::Graph graph_;
  std::vector<Sources> sources_;
};

constexpr tensor::Element element_of(DType dtype) {
  if (dtype == DType::bfloat16) return tensor::Element::bfloat16;
  return dtype == DType::float16 ? tensor::Element::float16 : tensor::Element::float32;
}

}  // namespace onekernel::lift
