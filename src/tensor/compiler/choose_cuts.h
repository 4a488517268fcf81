// Decides which values are stored. Each of those ends a stage, and all others are computed where they are
// used.
#pragma once

#include <map>

#include "tensor/compiler/speeds.h"
#include "tensor/ir/graph.h"

namespace onekernel::tensor {

constexpr Value kNoMatmul = -1;

// What is left to do for a scatter whose result lies where its base does.
enum class InPlace : std::uint8_t {
  writes,
  is_done,  // it puts back a slice that was itself updated in place
};

struct Cuts {
  // Each stored value, with the matmul that it is the epilogue of. Stages follow in this order. An input is
  // here only if it is also a result.
  std::map<Value, Value> stored;
  // Those that can go straight into the argument that they are assigned to, since no later stage reads what
  // it held before.
  std::map<Value, int> assigned;
  // The scatters that lead from such an argument to its value.
  std::map<Value, InPlace> in_place;
};

Cuts choose_cuts(const Graph& graph, const Speeds& speeds);

bool is_view(const Node& node);

// A concat of so many parts is stored part by part. With fewer, its users read all and select one.
bool has_many_parts(const Node& node);

// A reduction so long, with so few results, takes a stage for its parts and one to merge them.
bool is_long_reduction(const Graph& graph, const Node& node);

// What `value` reshapes, or else `value`.
Value unshaped(const Graph& graph, Value value);

}  // namespace onekernel::tensor
