#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "onekernel/model.h"

namespace onekernel::testing {

// Random values for each of a graph's weights, exact in the weight's dtype. A matmul keeps its input's
// magnitude, and a permutation's order is one, and other weights are of about size 1.
class SeededWeights : public WeightSource {
 public:
  SeededWeights(const Graph& graph, std::uint64_t seed);

  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override;

 private:
  std::map<std::string, std::vector<float>> values_;
};

}  // namespace onekernel::testing
