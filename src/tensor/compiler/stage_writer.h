// Writes the terms of one stage: each value at the position where the stage wants it, back to what is stored.
#pragma once

#include <functional>
#include <map>

#include "tensor/compiler/choose_cuts.h"
#include "tensor/compiler/term_writer.h"
#include "tensor/ir/program.h"

namespace onekernel::tensor {

// Where a value lies. It may have other dims than these, with its elements in the same order.
struct Place {
  int tensor = 0;
  Type type;
  Dims strides;
  // If set, the strides do not apply: it has overwritten this value, which may be a view.
  std::optional<Value> over;
};

// What a stage's writer needs of the pass around it.
struct Storage {
  const Graph& graph;
  // Null if the value is not stored, or not yet.
  std::function<const Place*(Value)> find;
  // Adds a stage for a reduction that this stage cannot take along as a stat.
  std::function<const Place&(Value)> store;
  // Adds a stage that puts a value, stored or not, in a new row-major tensor.
  std::function<Place(Value)> copy;
};

class StageWriter : public TermWriter {
 public:
  explicit StageWriter(const Storage& storage) : storage_(storage) {}

  // The kind and, for a matmul or a scatter, what only those have.
  Body body;
  bool takes_stats = true;

  // Sets the loops, and writes both operands. Product then stands for `matmul`.
  void begin_matmul(Value matmul);
  int write(Value value, const Position& position);
  int read(const Place& place, const Position& position, const Dims& dims);
  int stat(Function reduction, int term);
  // Rounds a term to an element type.
  int convert(int term, Element to);

  // The element of a row-major [batches, rows, columns] that the loops are at.
  Index element();

  // Completes the body, without the terms that it does not use.
  struct Finished {
    Body body;
    std::vector<int> operands;  // tensors
    int output;
  };
  Finished finish(int value, const Place& output, const Position& position, const Dims& dims);

 private:
  int write_new(Value value, const Position& position);
  int write_apply(const Node& node, Function function, const Position& position);
  int write_concat(const Node& node, int axis, const Position& position);
  int write_gather(const Node& node, const Position& position);
  std::optional<int> write_stat(const Node& node, const Position& position);
  int address(const Place& place, const Position& position, const Dims& dims);
  // In the operand of a reshape or a view.
  Position position_under(const Node& node, const Position& position);
  Position reshaped(const Position& position, const Dims& from, const Dims& to);

  const Storage& storage_;
  std::map<Value, std::vector<std::pair<Position, int>>> written_;
  std::vector<std::pair<int, Element>> operands_;  // tensors
  Value matmul_ = kNoMatmul;
  int stats_begun_ = 0;
};

}  // namespace onekernel::tensor
