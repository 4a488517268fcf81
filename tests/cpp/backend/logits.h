// Rows of logits for the samplers, and what they mean by plain arithmetic in double.
#pragma once

#include <gtest/gtest.h>

#include <span>
#include <vector>

#include "onekernel/model.h"
#include "runtime/mailbox.h"

namespace onekernel::testing {

// NOLINTNEXTLINE(performance-enum-size): these are positions
enum LogitRow : int {
  kSpread,  // like a model's
  kFive,    // ids with odds of 5, 40, 10, 30 and 15, from the first to the last; the others are impossible
  kTied,    // a few levels, two of which are the zeros
  kFlat,
  kLastOnly,
  kFarBelow,   // a thousand below zero
  kClustered,  // the likeliest are neighbours
  // In float32, these two differ only in their last bytes. The second has each number twice.
  kClose,
  kClosePairs,
  kHasNan,
  kHasInfinity,
  kAllNan,
  kImpossible,
  kFirstPlainRow,  // these are all one row, with a few ids close to the top
};

class LogitTable : public WeightSource {
 public:
  // The numbers are exact in `dtype`.
  LogitTable(int ids, DType dtype);

  [[nodiscard]] int ids() const { return ids_; }
  [[nodiscard]] std::span<const float> row(int position) const;
  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override;

 private:
  int ids_;
  std::vector<float> numbers_;
};

// Of each id, after the temperature and the filters.
std::vector<double> exact_probabilities(std::span<const float> logits, const Sampling& sampling);

// By a chi-squared test that true probabilities fail once in millions. Small ones are pooled.
::testing::AssertionResult follows(const std::vector<int>& counts, const std::vector<double>& probabilities);

::testing::AssertionResult are_exact(const Scores& scores, std::span<const float> logits, int token,
                                     int count);

}  // namespace onekernel::testing
