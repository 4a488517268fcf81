// Whole plans on the CPU back end, against the naive evaluation of their graphs.
#include <gtest/gtest.h>

#include <set>

#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "ir/print.h"
#include "support/decoder.h"
#include "support/harness.h"
#include "support/mixture.h"
#include "support/random.h"
#include "support/random_graph.h"
#include "support/seeds.h"

namespace onekernel::testing {
namespace {

MakeBackend on_cpu(cpu::Options options = {}) {
  return [=](std::shared_ptr<const Plan> plan, const WeightSource& weights) {
    return cpu::make_backend(std::move(plan), weights, options);
  };
}

MakeBackend in_random_orders(std::uint64_t seed) { return on_cpu({.shuffle_seed = seed}); }

// Nothing polled, only short rows, or the default; and any placement, with any tasks for the first bodies.
Tuning random_tuning(Random& random) {
  Tuning tuning{.poll_limit_bytes = random.pick<std::int64_t>({0, 200, Tuning{}.poll_limit_bytes}),
                .ring_slots = random.pick({0, 2, 5}),
                .pins_attention = random.one_in(2),
                .free_members = random.pick({0, 1, 16}),
                .balances_workers = random.one_in(2)};
  for (int body = 0; body < 8; ++body)
    for (auto* knob : {&tuning.tasks, &tuning.members, &tuning.queue_depths})
      if (random.one_in(4)) (*knob)[body] = random.pick({1, 2, 3, 16});
  return tuning;
}

TEST(RandomGraphs, CpuPlansMatchTheOracleInRandomLegalOrders) {
  for_seeds(0, seed_count(), [](std::uint64_t seed, Random& random) {
    EXPECT_TRUE(matches_oracle(random_graph(seed), cpu_target(random.pick({1, 2, 3, 7, 16, 64})),
                               in_random_orders(seed), {seed}));
  });
}

TEST(RandomGraphs, GpuPlansMatchTheOracleInRandomLegalOrders) {
  for_seeds(1'000'000, seed_count(), [](std::uint64_t seed, Random& random) {
    const Target target = gpu_target(random.pick({1, 2, 5, 14, 60, 132}));
    EXPECT_TRUE(matches_oracle(random_graph(seed, {.for_gpu = true}), target, in_random_orders(seed), {seed},
                               random_tuning(random)));
  });
}

TEST(RandomGraphs, PlansMatchTheOracleOnThreads) {
  for_seeds(2'000'000, seed_count() / 5, [](std::uint64_t seed, Random& random) {
    const int workers = 2 + random.below(4);
    const bool gpu = random.one_in(2);
    EXPECT_TRUE(matches_oracle(random_graph(seed, {.for_gpu = gpu}),
                               gpu ? gpu_target(workers) : cpu_target(workers), on_cpu(), {seed},
                               random_tuning(random)));
  });
}

TEST(RandomGraphs, ReachEveryPrimitiveAndOperator) {
  std::set<std::string_view> primitives;
  std::set<std::size_t> operators;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const Graph graph = random_graph(seed);
    for (Value value = 0; value < graph.size(); ++value) primitives.insert(name_of(graph[value].primitive));
    for (const Body& body : compile(graph, cpu_target(1), 1).program.bodies)
      operators.insert(body.anchor.index());
  }
  // Each elementwise function goes by its own name, and only the compiler adds a gather over ranks.
  EXPECT_EQ(primitives.size(), std::variant_size_v<Primitive> + kMathFunctions - 2);
  EXPECT_EQ(operators.size(), std::variant_size_v<Anchor>);
}

TEST(Decoders, MatchTheOracleOnThreadsAndInRandomLegalOrders) {
  for (const DecoderShape& shape : {DecoderShape{}, DecoderShape{.window = 19, .dtype = DType::float16},
                                    DecoderShape{.head_norm = true, .tied = false}}) {
    const Graph graph = decoder_graph(shape);
    EXPECT_TRUE(matches_oracle(graph, cpu_target(3), on_cpu(), {.seed = 1}));
    EXPECT_TRUE(matches_oracle(graph, gpu_target(), in_random_orders(2), {.seed = 2}));
  }
  EXPECT_TRUE(matches_oracle(decoder_graph({.dtype = DType::float32}), cpu_target(2), on_cpu(), {.seed = 3}));
}

TEST(Experts, MatchTheOracleInRandomLegalOrdersAndOnThreads) {
  for (const MixtureShape& shape : {MixtureShape{.has_attention = true},
                                    {.experts = 3, .chosen = 3},
                                    {.experts = 70, .chosen = 1, .is_skewed = false}}) {
    EXPECT_TRUE(matches_oracle(mixture_graph(shape), gpu_target(), in_random_orders(1), {.seed = 1}));
    EXPECT_TRUE(matches_oracle(mixture_graph(shape), cpu_target(3), on_cpu(), {.seed = 2}));
  }
}

TEST(Decoders, FailTheOracleWithAWaitRemoved) {
  const Graph graph = decoder_graph({.layers = 1});
  const Trial trial{.seed = 4, .tokens = 80};
  const Plan good = compile(graph, cpu_target(3), trial.pages());
  ASSERT_TRUE(matches_oracle(graph, good, in_random_orders(5), trial));

  // Worker 1 has a task in every stage but the last, and only waits keep it behind the others.
  int removed = 0;
  for (const int task : good.workers[1].tasks) {
    if (good.tasks[task].waits.empty()) continue;
    Plan bad = good;
    bad.tasks[task].waits.clear();
    ++removed;
    bool failed = false;
    for (std::uint64_t seed = 0; seed < 20 && !failed; ++seed)
      failed = !matches_oracle(graph, bad, in_random_orders(seed), trial);
    EXPECT_TRUE(failed) << describe_task(good, task);
  }
  EXPECT_GE(removed, 4);
}

TEST(Decoders, FailTheOracleOfASlightlyDifferentGraph) {
  const Trial trial{.seed = 6};
  const Plan plan = compile(decoder_graph({.window = 30}), cpu_target(1), trial.pages());
  EXPECT_TRUE(matches_oracle(decoder_graph({.window = 30}), plan, on_cpu(), trial));
  EXPECT_FALSE(matches_oracle(decoder_graph({.window = 31}), plan, on_cpu(), trial));
}

}  // namespace
}  // namespace onekernel::testing
