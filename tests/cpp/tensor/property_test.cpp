// Whole tensor plans on the CPU, against the naive evaluation of their graphs.
#include <gtest/gtest.h>

#include <set>

#include "onekernel/error.h"
#include "support/errors.h"
#include "support/seeds.h"
#include "support/tensor/custom.h"
#include "support/tensor/oracle.h"
#include "support/tensor/random_graph.h"
#include "tensor/compiler/compile.h"
#include "tensor/cpu/call.h"
#include "tensor/plan/verify.h"

namespace onekernel::tensor {
namespace {

using testing::after_call;
using testing::for_seeds;
using testing::Memory;
using testing::Random;
using testing::random_memory;
using testing::random_tensor_graph;
using testing::same_elements;
using testing::seed_count;

// A small grain cuts more and fuses less.
Tuning random_tuning(Random& random) {
  return {.grain = random.pick({1e-4, 1e-3, 1e-2, 1.0}),
          .reuse_from_bytes = random.pick<std::int64_t>({0, 8192, Tuning{}.reuse_from_bytes})};
}

::testing::AssertionResult matches_when_shuffled(const Graph& graph, const Plan& plan, std::uint64_t seed) {
  Memory memory = random_memory(graph, seed);
  const Memory want = after_call(graph, memory);
  call_shuffled(plan, memory.addresses(), seed, testing::run_picker);
  return same_elements(graph, memory, want) << to_string(plan.program) << "seed " << seed;
}

TEST(RandomTensorGraphs, MatchTheOracleInRandomLegalOrders) {
  for_seeds(0, 4 * seed_count(), [](std::uint64_t seed, Random& random) {
    const Graph graph = random_tensor_graph(seed);
    const Target target{random.pick({"cpu", "sm_90"}), random.pick({1, 3, 16, 132})};
    EXPECT_TRUE(matches_when_shuffled(graph, compile(graph, target, random_tuning(random)), seed));
  });
}

TEST(RandomTensorGraphs, MatchTheOracleOnThreads) {
  CpuWorkers workers(3);
  for_seeds(1'000'000, seed_count(), [&](std::uint64_t seed, Random& random) {
    const Graph graph = random_tensor_graph(seed);
    Memory memory = random_memory(graph, seed);
    const Memory want = after_call(graph, memory);
    workers.call(compile(graph, cpu_target(random.pick({2, 3})), random_tuning(random)), memory.addresses(),
                 testing::run_picker);
    EXPECT_TRUE(same_elements(graph, memory, want)) << "seed " << seed;
  });
}

TEST(RandomTensorGraphs, ReachEveryPrimitiveAndKindOfTerm) {
  std::set<std::size_t> primitives;
  std::set<std::size_t> operations;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Graph graph = random_tensor_graph(seed);
    for (Value value = 0; value < graph.size(); ++value) primitives.insert(graph[value].primitive.index());
    const Plan plan = compile(graph, cpu_target(1));
    for (const Body& body : plan.program.bodies)
      for (const Term& term : body.terms) operations.insert(term.operation.index());
  }
  EXPECT_EQ(primitives.size(), std::variant_size_v<Primitive>);
  EXPECT_EQ(operations.size(), std::variant_size_v<term::Operation>);
}

TEST(RandomTensorGraphs, TheVerifierRefusesEveryMissingWaitThatChangesAResult) {
  int changed = 0;
  for_seeds(2'000'000, seed_count() + 25, [&](std::uint64_t seed, Random& random) {
    const Graph graph = random_tensor_graph(seed);
    Plan plan = compile(graph, {"sm_90", 8}, {.grain = 1e-3, .reuse_from_bytes = 0});
    const int stage = random.below(plan.program.stages.size());
    for (Task& task : plan.tasks)
      if (task.stage == stage && !task.waits.empty())
        task.waits.erase(task.waits.begin() + random.below(task.waits.size()));
    try {
      if (matches_when_shuffled(graph, plan, seed)) return;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): poison was read as an index
    }
    ++changed;
    EXPECT_TRUE(testing::throws<InternalError>([&] { verify(plan); }, "plan: task")) << "seed " << seed;
  });
  EXPECT_GT(changed, 0);
}

}  // namespace
}  // namespace onekernel::tensor
