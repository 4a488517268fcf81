// A tensor graph after fusion: stages, and the tensors between them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensor/ir/custom.h"
#include "tensor/ir/term.h"

namespace onekernel::tensor {

// What a stage does for each batch, row and column, once it has the stats of that batch and row.
enum class Kind : std::uint8_t {
  // output[address] = value. The batch loop has one step.
  map,
  // The same, with Product the sum over the depth of left times right. `left` does not vary along the
  // column, nor `right` along the row, and `right` uses no stat.
  matmul,
  // For each depth in order, output[address] = value, or the two combined and rounded. No two columns
  // ever have the same address. The batch and row loops have one step, and there are no stats.
  scatter,
  // The user's code computes a tile of the output for each batch. The other loops have one step, and there
  // are
  // no terms.
  custom,
};

// A reduction of a term over the depth. The term does not vary along the column, and uses only earlier stats.
struct Stat {
  Function reduction;
  int term;
  bool operator==(const Stat&) const = default;
};

// What a stage computes, apart from which tensors it does so on. Repeated layers share their bodies.
struct Body {
  Kind kind = Kind::map;
  PerLoop<std::int64_t> extents{};  // each at least 1
  std::vector<Term> terms;
  std::vector<Stat> stats;
  int address = 0;  // an index, in elements
  int value = 0;    // which `output` holds exactly

  // Of a matmul. `factors` holds both exactly, so tensor cores lose nothing.
  int left = -1;
  int right = -1;
  Element factors = Element::float32;
  // Of a scatter.
  std::optional<Function> combine;
  // Of a custom stage.
  std::optional<CustomBody> custom;

  std::vector<Element> operands;
  Element output = Element::float32;

  bool operator==(const Body&) const = default;
};

struct Tensor {
  std::string name;
  Element element = Element::float32;
  std::int64_t size = 0;  // elements from the first to the last, gaps included
  int argument = -1;      // which of the caller's it is, or none if it lies in the workspace

  [[nodiscard]] std::int64_t bytes() const { return size * size_of(element); }
};

struct Stage {
  std::string name;
  int body = 0;
  // Indices of tensors. The output is never an operand, and no two tasks write the same element of it.
  std::vector<int> operands;
  int output = 0;
};

// Running the stages in order gives the graph's results. A tensor may be written by several of them.
struct Program {
  int arguments = 0;  // the first tensors are these, in order
  std::vector<Tensor> tensors;
  std::vector<Body> bodies;
  std::vector<Stage> stages;
};

const CustomBody& custom_of(const Body& body);

std::string_view name_of(Kind kind);
// The tensors, the bodies and the stages.
std::string to_string(const Program& program);

}  // namespace onekernel::tensor
