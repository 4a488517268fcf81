// The meaning of a graph, in plain loops over a whole sequence. It shares no code with the compiler, with
// formulas or with index maps.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "onekernel/model.h"

namespace onekernel::testing {

// Row-major, with a row for each token if the value is per token.
using Numbers = std::vector<double>;

enum class Rounding : std::uint8_t {
  none,        // everything in double
  every_node,  // each node to its dtype, and each partial sum to float32
};

// Every node's value, for tokens at positions 0 and up.
std::vector<Numbers> evaluate(const Graph& graph, const WeightSource& weights, const std::vector<int>& ids,
                              Rounding rounding);

// Judges results by the error that rounding gives the naive evaluation itself.
class Oracle {
 public:
  Oracle(const Graph& graph, const WeightSource& weights, const std::vector<int>& ids);

  // From now on it judges only these tokens' rows, in this order, and by their own error.
  void keep_tokens(const std::vector<int>& tokens);

  // How `got` differs from that output by more than rounding explains, or nothing.
  [[nodiscard]] std::string fault_in(const std::string& output, const Numbers& got) const;

 private:
  [[nodiscard]] std::string fault_in_numbers(Value value, const Numbers& got) const;
  [[nodiscard]] std::string fault_in_argmax(Value value, const Numbers& got) const;

  Graph graph_;
  std::vector<Numbers> exact_;
  std::vector<Numbers> rounded_;
};

}  // namespace onekernel::testing
