// A program is a graph after fusion: stages, and the tensors between them.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "formats/packing.h"
#include "ir/formula.h"
#include "ops/argmax/argmax.h"
#include "ops/attention/attention.h"
#include "ops/experts/experts.h"
#include "ops/map/map.h"
#include "ops/matmul/matmul.h"
#include "ops/permute/permute.h"
#include "ops/reduce/reduce.h"
#include "ops/route/route.h"

namespace onekernel {

// The registry of operators.
using Anchor = std::variant<ops::Map, ops::Matmul, ops::Attention, ops::Reduce, ops::ArgmaxParts,
                            ops::ArgmaxMerge, ops::Route, ops::Experts, ops::Permute>;

// ops/layout.h says how each lies in memory.
enum class Role : std::uint8_t {
  activation,  // a row for each token of the step
  vector,      // a weight or a constant, as one plain row
  matrix,      // packed
  cache,       // a row for each position, in pages
};

// Rows that a matrix takes from one weight, which is [rows, columns], or [columns, rows] if transposed.
struct Piece {
  std::string weight;
  std::int64_t rows = 0;
  bool transposed = false;
  std::int64_t first = 0;  // the element where that starts, in a stack of them
  bool operator==(const Piece&) const = default;
};

struct Tensor {
  std::string name;  // of a vector without `values`, also the weight's
  Role role = Role::activation;
  DType dtype = DType::float32;
  std::int64_t columns = 0;
  std::vector<float> values;  // of a constant vector

  // A matrix's row r is row arms[r % arms.size()](r / arms.size()) of its pieces laid end to end.
  std::int64_t rows = 0;
  std::vector<Piece> pieces;
  std::vector<IndexMap> arms;
  // Or it is one such matrix for each expert, from an equal part of the pieces. Each has `expert_rows` of the
  // rows, and then padding up to a whole tile.
  int experts = 0;
  std::int64_t expert_rows = 0;
  Packing packing;  // plain, if anything but a matmul or experts reads it

  // An activation with more than one has an equal part from each, which that rank writes into every rank's
  // copy. Writes count their columns within the part.
  int ranks = 1;

  [[nodiscard]] std::int64_t part_columns() const { return columns / ranks; }
  // Of a matrix: what a tile has, and from one to the next.
  [[nodiscard]] std::int64_t tile_bytes() const { return onekernel::tile_bytes(packing, dtype, columns); }
  [[nodiscard]] std::int64_t tile_pitch() const { return onekernel::tile_pitch(tile_bytes()); }
  // What so many rows hold, without padding. A vector is one row.
  [[nodiscard]] std::int64_t bytes_in(std::int64_t row_count) const;
  bool operator==(const Tensor&) const = default;
};

// What code needs to know of a tensor that a stage binds.
struct Signature {
  Role role = Role::activation;
  DType dtype = DType::float32;
  std::int64_t columns = 0;
  int ranks = 1;
  bool operator==(const Signature&) const = default;
};

// What a stage computes, apart from which tensors it does so on. Repeated layers share their bodies, and
// code is generated for each body once.
struct Body {
  Anchor anchor;
  std::vector<Formula> prologues;
  Formula epilogue;  // gives the output's columns
  std::vector<Signature> operands;
  DType output_dtype = DType::float32;
  DType anchor_dtype = DType::float32;  // of the matrix or the cache
  int ranks = 1;                        // of its output
  Packing packing;                      // of the matrix

  bool operator==(const Body&) const = default;
};

struct Stage {
  std::string name;
  int body = 0;
  // Indices of tensors.
  std::vector<int> operands;
  int output = 0;
  int matrix = -1;
  int cache = -1;
  int route = -1;  // the operand that chooses among the matrix's experts
};

struct Program {
  std::vector<Tensor> tensors;
  std::vector<Body> bodies;
  std::vector<Stage> stages;  // each reads only activations that earlier ones write
  std::map<std::string, int> outputs;
  // Lookups are indirect reads. They are in bounds if each field stays below its limit here, which the
  // engine must check.
  std::map<TokenField, std::int64_t> limits;
  int carried = -1;  // the cache that Graph::carried reads, which is filled between steps
};

// For each row of a step, or 0 if its teams exchange nothing.
std::int64_t exchange_bytes(const Body& body);

// Whether any stage's weights are chosen at run time.
bool has_routes(const Program& program);

// Whether any stage's matrix is not plain.
bool has_formats(const Program& program);

// The tensors, the bodies and the stages.
std::string to_string(const Program& program);

}  // namespace onekernel
