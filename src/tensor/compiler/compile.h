#pragma once

#include "tensor/ir/graph.h"
#include "tensor/plan/plan.h"

namespace onekernel::tensor {

// Choices that change a plan's speed and size, and never its results.
struct Tuning {
  // How much work is worth a task of its own, as a multiple of the target's usual. Tests make it tiny.
  double grain = 1;
  // The workspace reuses memory only once it is this large, since reuse makes unrelated tasks wait.
  std::int64_t reuse_from_bytes = std::int64_t{32} << 20;
};

// A verified plan. Throws InputError if the graph is past a limit.
Plan compile(const Graph& graph, const Target& target, const Tuning& tuning = {});

}  // namespace onekernel::tensor
