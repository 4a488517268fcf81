// Index maps say which column of a tensor a column of a view stands for. Views compose into them, so no
// view is ever copied.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onekernel {

// The columns [begin, end).
struct Interval {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return end <= begin; }
  bool operator==(const Interval&) const = default;
};

// Takes i to (i / divisor + shift) % modulus * stride. A modulus of 0 stands for none.
struct Digit {
  std::int64_t divisor = 1;
  std::int64_t shift = 0;
  std::int64_t modulus = 0;
  std::int64_t stride = 1;

  bool operator==(const Digit&) const = default;
};

// Takes i to the offset plus the sum of the digits.
struct Reindex {
  std::int64_t offset = 0;
  std::vector<Digit> digits;

  bool operator==(const Reindex&) const = default;
};

// A chain of reindexings, applied first to last. The empty chain is the identity.
struct IndexMap {
  std::vector<Reindex> chain;

  [[nodiscard]] std::int64_t operator()(std::int64_t column) const;
  [[nodiscard]] IndexMap then(Reindex next) const;
  [[nodiscard]] IndexMap followed_by(const IndexMap& next) const;
  // Where `columns` land: sorted, and with neighbours joined.
  [[nodiscard]] std::vector<Interval> image(Interval columns) const;
  bool operator==(const IndexMap&) const = default;
};

// Sorts intervals and joins those that touch.
std::vector<Interval> joined(std::vector<Interval> intervals);

// The map as a C expression in `column`.
std::string to_string(const IndexMap& map, const std::string& column);

}  // namespace onekernel
