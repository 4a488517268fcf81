// Runs a plan on any back end, and compares it with the naive evaluation of its graph.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>

#include "compiler/tuning.h"
#include "onekernel/model.h"
#include "runtime/backend.h"

namespace onekernel::testing {

using MakeBackend = std::function<std::unique_ptr<Backend>(std::shared_ptr<const Plan>, const WeightSource&)>;

struct Trial {
  std::uint64_t seed = 0;  // of the weights, the ids, the widths and the page table
  int tokens = 40;

  // With some to spare, so that the page table has gaps.
  [[nodiscard]] std::int64_t pages() const { return tokens / kPagePositions + 3; }
};

// Ids that each of the graph's tables has a row for.
std::vector<int> random_ids(const Graph& graph, const Trial& trial);

// Runs a random sequence in steps of random widths over a shuffled page table, and checks each token's row
// of each output. The plan needs trial.pages() pages.
::testing::AssertionResult matches_oracle(const Graph& graph, const Plan& plan,
                                          const MakeBackend& make_backend, const Trial& trial);

// The same, with the plan that the compiler makes.
::testing::AssertionResult matches_oracle(const Graph& graph, const Target& target,
                                          const MakeBackend& make_backend, const Trial& trial,
                                          const Tuning& tuning = {});

// For compiling without a device. By default it has an H100's SMs and shared memory.
inline Target gpu_target(int workers = 132, int shared_bytes = 227 << 10) {
  return {.architecture = "sm_90", .workers = workers, .shared_bytes = shared_bytes};
}

}  // namespace onekernel::testing
