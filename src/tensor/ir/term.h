// Terms: the scalar operations of a stage, index arithmetic included, as functions of its four loops.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/index_map.h"
#include "tensor/ir/function.h"

namespace onekernel::tensor {

enum class Loop : std::uint8_t { batch, row, column, depth };
constexpr int kLoops = 4;

template <class T>
struct PerLoop : std::array<T, kLoops> {
  T& operator[](Loop loop) { return this->data()[static_cast<int>(loop)]; }
  const T& operator[](Loop loop) const { return this->data()[static_cast<int>(loop)]; }
};

// Each `int` in these is an earlier term, unless it says otherwise.
namespace term {

// ---- Indices: integers whose bounds the compiler knows ----

struct Counter {
  Loop loop;
  bool operator==(const Counter&) const = default;
};
struct Addend {
  int term;  // an index, but not a Sum
  std::int64_t factor;
  bool operator==(const Addend&) const = default;
};
struct Sum {
  std::int64_t offset = 0;
  std::vector<Addend> addends;  // in the order of their terms
  bool operator==(const Sum&) const = default;
};
// of / divisor % modulus, of an index that is never negative. A modulus of 0 stands for none.
struct Digit {
  int of;
  std::int64_t divisor;
  std::int64_t modulus;
  bool operator==(const Digit&) const = default;
};
// The nearest to an index in [0, size).
struct Clamp {
  int of;
  std::int64_t size;
  bool operator==(const Clamp&) const = default;
};
// Any integer, as an index in [0, size). One outside of that gives 0, and fails the call.
struct Checked {
  int of;
  std::int64_t size;
  bool operator==(const Checked&) const = default;
};

// ---- Values: float32 or int64. An index is also an int64 value. ----

struct Literal {
  Number value;
  bool operator==(const Literal& other) const { return identical(value, other.value); }
};
// An element of the stage's operand number `operand`. The index is always in bounds, even where the value
// is then not selected.
struct Read {
  int operand;
  int index;
  bool operator==(const Read&) const = default;
};
// Operands past the function's arity repeat the last one.
struct Apply {
  Function function;
  std::array<int, 3> operands;
  bool operator==(const Apply&) const = default;
};
// The nearest value that `to` holds, as `converted` gives it.
struct Convert {
  int of;
  Element to;
  bool operator==(const Convert&) const = default;
};
// The body's stat number `stat`, for this batch and row.
struct Stat {
  int stat;
  bool operator==(const Stat&) const = default;
};
// A matmul's sum for this batch, row and column.
struct Product {
  bool operator==(const Product&) const = default;
};

using Operation =
    std::variant<Counter, Sum, Digit, Clamp, Checked, Literal, Read, Apply, Convert, Stat, Product>;

}  // namespace term

struct Term {
  term::Operation operation;
  bool is_float = false;
  PerLoop<bool> varies{};          // whether it may change along each loop
  std::optional<Interval> bounds;  // of an index, and of nothing else

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&operation);
  }
  bool operator==(const Term&) const = default;
};

// The terms that an operation takes.
std::vector<int> inputs_of(const term::Operation& operation);

// The terms that `roots` are computed from, themselves included, in order. Stat and Product are leaves, and
// so is any term that `is_leaf` accepts.
std::vector<int> terms_under(const std::vector<Term>& terms, const std::vector<int>& roots,
                             const std::function<bool(int)>& is_leaf = {});

// Bounds of an index that hold while every loop stays in its part of `box`, which is not empty.
Interval bounds_of(const term::Operation& index, const std::function<Interval(int)>& of_term,
                   const PerLoop<Interval>& box);
// The same for each term that is an index.
std::vector<Interval> bounds_within(const std::vector<Term>& terms, const PerLoop<Interval>& box);

// How much an index grows with each step of `loop`, if that is the same everywhere.
std::optional<std::int64_t> stride_along(const std::vector<Term>& terms, int index, Loop loop);

// Whether one of the reads under `root` is of neighbours along `along`, and also varies along `across`.
bool reads_along(const std::vector<Term>& terms, int root, Loop along, Loop across);

std::string to_string(const term::Operation& operation);

}  // namespace onekernel::tensor
