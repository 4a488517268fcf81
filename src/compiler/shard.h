// Turns a graph into the one that each of several ranks runs.
#pragma once

#include "plan/shards.h"

namespace onekernel {

struct Sharded {
  Graph graph;  // its outputs are whole, and have the same bits on every rank
  Shards shards;
};

// Throws InputError if the graph cannot be divided among so many.
Sharded shard(const Graph& graph, int ranks);

}  // namespace onekernel
