// Collects a body's terms, each once, and keeps their index arithmetic as simple as it can.
#pragma once

#include <vector>

#include "tensor/ir/graph.h"
#include "tensor/ir/term.h"

namespace onekernel::tensor {

// An index that need not be a term yet.
using Index = term::Sum;
// An index for each axis of a tensor.
using Position = std::vector<Index>;

class TermWriter {
 public:
  // A loop's extent must be set before its counter is asked for.
  PerLoop<std::int64_t> extents{{1, 1, 1, 1}};

  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }

  Index counter(Loop loop);
  // a + factor * b.
  Index plus(Index a, const Index& b, std::int64_t factor = 1);
  // Both round down.
  Index divided(const Index& index, std::int64_t divisor);
  Index modulo(const Index& index, std::int64_t modulus);
  Index clamped(const Index& index, std::int64_t size);
  Index checked(int term, std::int64_t size);
  // The sum of each axis times its stride, and the position of an element in row-major order.
  Index offset_of(const Position& position, const Dims& strides);
  Position position_of(const Index& element, const Dims& dims);

  [[nodiscard]] Interval bounds(const Index& index) const;
  [[nodiscard]] bool varies(const Index& index, Loop loop) const;

  int term_of(const Index& index);
  int literal(Number value);
  int apply(Function function, const std::vector<int>& operands);
  // Any operation, as it is.
  int add(const term::Operation& operation, bool is_float);

 private:
  // index = quotient * divisor + rest, where the least that rest can be is in [0, divisor).
  struct Split {
    Index quotient;
    Index rest;
  };
  [[nodiscard]] Split split(const Index& index, std::int64_t divisor) const;
  // A proper factor of `divisor` that splits `index` with a rest below it, or 0.
  [[nodiscard]] std::int64_t clean_factor(const Index& index, std::int64_t divisor) const;
  [[nodiscard]] const term::Digit* as_digit(const Index& index) const;
  [[nodiscard]] std::optional<Index> as_index(int term) const;
  Index digit(int of, std::int64_t divisor, std::int64_t modulus);
  Index with_digits_joined(Index index);
  std::optional<int> apply_to_indices(Function function, const std::vector<int>& operands);

  std::vector<Term> terms_;
};

}  // namespace onekernel::tensor
