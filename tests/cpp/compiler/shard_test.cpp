// Graphs that are divided among ranks, against the naive evaluation of the whole.
#include <gmock/gmock.h>

#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "onekernel/error.h"
#include "plan/verify.h"
#include "support/decoder.h"
#include "support/harness.h"
#include "support/mixture.h"
#include "support/random.h"
#include "support/random_graph.h"
#include "support/seeds.h"

namespace onekernel::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Target with_ranks(Target target, int ranks) {
  target.ranks = ranks;
  return target;
}

MakeBackend ranks_on_cpu(cpu::Options options) {
  return [=](std::shared_ptr<const Plan> plan, const WeightSource& weights) {
    return cpu::make_backend(std::move(plan), weights, options);
  };
}

int stages_that_send(const Plan& plan) {
  return static_cast<int>(std::ranges::count_if(
      plan.program.stages, [&](const Stage& stage) { return plan.program.bodies[stage.body].ranks > 1; }));
}

constexpr DecoderShape kDivisible{
    .hidden = 264, .heads = 8, .kv_heads = 2, .intermediate = 96, .head_norm = true};

TEST(Shards, OfADecoderMatchTheOracleInRandomLegalOrders) {
  for (const int ranks : {2, 4, 8})
    EXPECT_TRUE(matches_oracle(decoder_graph(kDivisible), with_ranks(gpu_target(5), ranks),
                               ranks_on_cpu({.shuffle_seed = ranks}), {.seed = 1, .tokens = 20}));
  EXPECT_TRUE(matches_oracle(decoder_graph({.kv_heads = 1, .intermediate = 99, .tied = false}),
                             with_ranks(cpu_target(2), 3), ranks_on_cpu({.shuffle_seed = 3}), {.seed = 2}));
}

TEST(Shards, MatchTheOracleOnThreadsWithSlowLinks) {
  const cpu::Options slow{.link_delay = std::chrono::microseconds(300)};
  EXPECT_TRUE(matches_oracle(decoder_graph(kDivisible), with_ranks(cpu_target(2), 4), ranks_on_cpu(slow),
                             {.seed = 3, .tokens = 20}));
  EXPECT_TRUE(matches_oracle(mixture_graph({.has_attention = true}), with_ranks(cpu_target(2), 2),
                             ranks_on_cpu(slow), {.seed = 4}));
}

TEST(Shards, OfRandomGraphsMatchTheOracleUnlessTheyAreRefused) {
  int sending = 0;
  for_seeds(3'000'000, seed_count(), [&](std::uint64_t seed, Random& random) {
    const bool gpu = random.one_in(2);
    const Graph graph = random_graph(seed, {.for_gpu = gpu});
    const Target target = with_ranks(gpu ? gpu_target(5) : cpu_target(2), random.pick({2, 2, 3, 4}));
    try {
      const Plan plan = compile(graph, target, Trial{}.pages());
      sending += stages_that_send(plan) > 0 ? 1 : 0;
      EXPECT_TRUE(matches_oracle(graph, plan, ranks_on_cpu({.shuffle_seed = seed}), {seed}));
    } catch (const InputError& refusal) {
      EXPECT_THAT(refusal.what(),
                  ::testing::AnyOf(HasSubstr("tensor_parallel_size"), HasSubstr("multiples of 8")));
    }
  });
  EXPECT_GE(sending, seed_count() / 25);
}

TEST(Shards, LeaveEachRankItsShareOfTheBytesAndTwoSumsALayer) {
  const Graph graph = decoder_graph({.layers = 3,
                                     .hidden = 512,
                                     .heads = 8,
                                     .kv_heads = 4,
                                     .head_size = 64,
                                     .intermediate = 1024,
                                     .vocabulary = 4096,
                                     .tied = false});
  const Plan whole = compile(graph, gpu_target(), 1);
  const Plan quarter = compile(graph, with_ranks(gpu_target(), 4), 1);
  // Each has all of the norms' gains.
  EXPECT_LT(bytes_per_step(quarter.program, 100), bytes_per_step(whole.program, 100) * 26 / 100);
  EXPECT_EQ(cache_bytes(quarter), cache_bytes(whole) / 4);
  // Beside those, the embedding and the logits.
  EXPECT_EQ(stages_that_send(quarter), 2 * 3 + 2);
  EXPECT_EQ(stages_that_send(compile(mixture_graph({.inner = 32}), with_ranks(gpu_target(), 4), 1)),
            MixtureShape().layers);
}

TEST(Shards, AreRefusedByWhatDoesNotDivide) {
  const auto refusal = [](const DecoderShape& shape, int ranks, const char* text) {
    EXPECT_THAT([&] { return compile(decoder_graph(shape), with_ranks(cpu_target(1), ranks), 1); },
                ThrowsMessage<InputError>(HasSubstr(text)));
  };
  refusal({}, 4, "tensor_parallel_size 4 does not divide the model's 6 attention heads");
  refusal({}, 3, "tensor_parallel_size 3 neither divides the model's 2 KV heads");
  refusal({.intermediate = 101}, 2, "the 101 input columns of layers.1.mlp");
}

TEST(Shards, FailVerificationIfARankWaitsOnlyForItself) {
  Plan plan = compile(decoder_graph(), with_ranks(cpu_target(2), 2), 1);
  std::ranges::find_if(plan.events, &Event::spans_ranks)->spans_ranks = false;
  EXPECT_THAT([&] { verify(plan); },
              ThrowsMessage<InternalError>(::testing::AllOf(HasSubstr("of rank 0"), HasSubstr("of rank 1"),
                                                            HasSubstr("does not wait"))));
}

}  // namespace
}  // namespace onekernel::testing
