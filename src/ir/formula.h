// A formula gives one fp32 number for each token and column. Prologues and epilogues are formulas.
#pragma once

#include <bit>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/index_map.h"
#include "onekernel/graph.h"

namespace onekernel {

namespace term {
struct Literal {
  float value;
  // By bits, since the two zeros differ and NaN is itself.
  bool operator==(const Literal& other) const {
    return std::bit_cast<std::uint32_t>(value) == std::bit_cast<std::uint32_t>(other.value);
  }
};
// What the step knows about the token, as a number.
struct Field {
  TokenField field;
  bool operator==(const Field&) const = default;
};
// Column `index` of one of the stage's operands: in the token's row of an activation, in a vector, or in
// the row of a matrix that `row` names. The index is always in bounds, even on the side of a Choose that
// is not taken.
struct Read {
  int operand;
  IndexMap index;
  std::optional<TokenField> row;
  bool operator==(const Read&) const = default;
};
// One of the formula's stats. In an epilogue, one of the stats of the anchor's first input.
struct Stat {
  int stat;
  bool operator==(const Stat&) const = default;
};
// What the anchor computed for this column. Only in an epilogue.
struct Result {
  int arm;
  bool operator==(const Result&) const = default;
};
// Of the terms `a` and `b`. A function of one operand has b == a.
struct Apply {
  Math math;
  int a;
  int b;
  bool operator==(const Apply&) const = default;
};
// Term `below` where index < bound, else term `otherwise`.
struct Choose {
  IndexMap index;
  std::int64_t bound;
  int below;
  int otherwise;
  bool operator==(const Choose&) const = default;
};
}  // namespace term

using Term =
    std::variant<term::Literal, term::Field, term::Read, term::Stat, term::Result, term::Apply, term::Choose>;

// A reduction of one term over the span of columns that holds the current column.
struct Stat {
  Reduction reduction;
  int term;  // it may use earlier stats, but not later ones
  bool operator==(const Stat&) const = default;
};

struct Formula {
  std::int64_t columns = 0;
  std::vector<Term> terms;  // each refers only to earlier ones
  int value = 0;            // the term that the formula gives
  // Only the inputs of a matmul or a route (whose span is a whole row) and attention's (a head) have stats.
  std::vector<Stat> stats;
  std::int64_t span = 0;

  bool operator==(const Formula&) const = default;
};

// For each term, whether `root` is computed from it. A Stat term is a leaf.
std::vector<bool> terms_under(const Formula& formula, int root);

// How many of the stats the value or another stat needs. The others serve only the epilogue.
int early_stats(const Formula& formula);

// On one line: the terms, the stats and the value.
std::string to_string(const Formula& formula);

}  // namespace onekernel
