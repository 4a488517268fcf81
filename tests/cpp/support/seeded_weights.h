#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "onekernel/model.h"

namespace onekernel::testing {

// A weight whose name ends so has the values of the one without that ending.
inline constexpr std::string_view kTwinEnding = " again";

// Random values for each of a graph's weights, exact in the weight's dtype. A matmul keeps its input's
// magnitude, a permutation's order is one, and other weights are of about size 1. A weight with a scaled
// format has random codes, and a lossless one has a few values that need patches.
class SeededWeights : public WeightSource {
 public:
  SeededWeights(const Graph& graph, std::uint64_t seed);

  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override;
  [[nodiscard]] bool has_codes(const std::string& name) const override { return coded_.contains(name); }
  void read_codes(const std::string& name, std::int64_t first, std::int64_t count,
                  CodedRows& out) const override;

 private:
  struct Coded {
    std::int64_t rows = 0;
    CodedRows all;
  };

  std::map<std::string, std::vector<float>> values_;
  std::map<std::string, Coded> coded_;
};

}  // namespace onekernel::testing
