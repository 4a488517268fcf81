// The index maps of the primitives whose every column comes from one column of each operand.
#pragma once

#include "ir/index_map.h"
#include "onekernel/graph.h"

namespace onekernel {

// Elementwise functions, casts and views.
bool is_pointwise(const Node& node);

// From a pointwise node's columns to those of its operand `operand`. Where a concat takes another part, the
// map still lands in this one, and under the same outer indices: it then adds no dependency on other heads.
IndexMap operand_map(const Graph& graph, const Node& node, int operand);

// A concat's column comes from the parts up to `part` where index(column) < bound.
struct PartTest {
  IndexMap index;
  std::int64_t bound = 0;
};
PartTest part_test(const Graph& graph, const Node& concat, int part);

}  // namespace onekernel
