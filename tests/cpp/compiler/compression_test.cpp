// Which matrices get a format, and whole plans with formats on the CPU back end.
#include <gmock/gmock.h>

#include "base/convert.h"
#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "onekernel/error.h"
#include "runtime/pack.h"
#include "support/decoder.h"
#include "support/errors.h"
#include "support/formats.h"
#include "support/harness.h"
#include "support/mixture.h"
#include "support/random_graph.h"
#include "support/seeds.h"

namespace onekernel::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr Coding kPlain = Coding::plain;
constexpr Coding kInt4 = Coding::int4;

std::unique_ptr<Backend> on_threads(std::shared_ptr<const Plan> plan, const WeightSource& weights) {
  return cpu::make_backend(std::move(plan), weights, {});
}

// Of each stage that has a matrix.
std::vector<Coding> codings_of(const Plan& plan) {
  std::vector<Coding> codings;
  for (const Stage& stage : plan.program.stages)
    if (stage.matrix >= 0) codings.push_back(plan.program.tensors[stage.matrix].packing.coding);
  return codings;
}

Plan compressed(const Graph& graph, const Compression& compression) {
  return compile(graph, cpu_target(2), 1, {}, compression);
}

// Weights of 1. One whose name is a number has so many zeros first.
class Sparse : public WeightSource {
  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    std::vector<float> values(out.size() / size_of(dtype), 1);
    for (std::int64_t i = 0; i < std::min(std::stoi(name) - first, std::ssize(values)); ++i) values[i] = 0;
    convert(values.data(), DType::float32, out.data(), dtype, std::ssize(values));
  }
};

TEST(Formats, RandomGraphsMatchTheOracle) {
  for_seeds(4'000'000, seed_count() / 5, [](std::uint64_t seed, Random& random) {
    const bool gpu = random.one_in(2);
    EXPECT_TRUE(matches_oracle(with_formats(random_graph(seed, {.for_gpu = gpu}), seed),
                               gpu ? gpu_target(3) : cpu_target(2), on_threads, {seed, 20}));
  });
}

TEST(Formats, ShardsMatchTheOracleEvenIfTheyCutThroughGroups) {
  const Graph decoder = decoder_graph({.heads = 4, .head_size = 16, .intermediate = 192, .tied = false});
  for (int seed = 0; seed < 4; ++seed) {
    Target target = cpu_target(1);
    target.ranks = seed < 2 ? 2 : 4;
    for (const Graph& graph : {decoder, mixture_graph({.hidden = 72, .inner = 192})})
      EXPECT_TRUE(matches_oracle(with_formats(graph, seed), target, on_threads, {.tokens = 20}));
  }
}

TEST(Formats, ShardsThatLeaveNoWholeGroupsAreRefusedUnlessTheyAreQuantisedAsTheyLoad) {
  const Graph graph = decoder_graph({.dtype = DType::bfloat16});
  const Compression int4{{kInt4, 128}};
  Target target = cpu_target(1);
  target.ranks = 2;
  EXPECT_TRUE(throws<InputError>([&] { compile(compress(graph, int4), target, 1); },
                                 "tensor_parallel_size 2 cuts the 72 columns of the quantised"));
  EXPECT_EQ(codings_of(compile(graph, target, 1, {}, int4)).front(), kInt4);
}

TEST(Formats, MatricesOfTwoFormatsAreNeitherMergedNorJoined) {
  Graph graph;
  const Value x = graph.gather(graph.weight("table", {8, 32}, DType::float16), graph.input(TokenField::id));
  const Value a = graph.weight("a", {8, 32}, DType::float16, {kInt4, 32});
  const Value b = graph.weight("b", {8, 32}, DType::float16);
  Graph joined = graph;
  graph.output("a", graph.matmul(x, a));
  graph.output("b", graph.matmul(x, b));
  EXPECT_THAT(codings_of(compressed(graph, {})), ElementsAre(kInt4, kPlain));
  joined.output("both", joined.matmul(x, joined.concat({a, b}, 0)));
  EXPECT_TRUE(throws<InputError>([&] { compressed(joined, {}); }, "a and b are joined into one matrix"));
}

TEST(Compression, AScaledFormatSparesTheHeadUnlessItIsAskedFor) {
  const Graph graph = decoder_graph({.layers = 1});
  const Plan spared = compressed(graph, {{kInt4, 128}});
  EXPECT_THAT(codings_of(spared), ElementsAre(kInt4, kInt4, kInt4, kInt4, kPlain));
  const Plan all = compressed(graph, {{kInt4, 128}, true});
  EXPECT_THAT(codings_of(all), Each(kInt4));
  // The table that was tied to the head stays plain for its lookups.
  EXPECT_EQ(all.program.tensors.size(), spared.program.tensors.size() + 1);
  EXPECT_LT(bytes_per_step(all.program, 0), bytes_per_step(spared.program, 0) / 2);
}

TEST(Compression, AScaledFormatSparesRoutersButNotExperts) {
  const Plan plan = compressed(mixture_graph({.layers = 1, .experts = 16}), {{kInt4, 128}});
  EXPECT_THAT(codings_of(plan), ElementsAre(kPlain, kInt4, kInt4, kPlain));
}

TEST(Compression, LosslessMatricesShareTheRoomThatMakesThemSmallestAndTheRestStayPlain) {
  const auto rooms = [](const std::vector<const char*>& zeros) {
    Graph graph;
    Value x = graph.gather(graph.weight("0 table", {8, 256}, DType::bfloat16), graph.input(TokenField::id));
    for (const char* name : zeros) x = graph.matmul(x, graph.weight(name, {256, 256}, DType::bfloat16));
    graph.output("x", x);
    const Sparse weights;
    const auto survey = [](const Plan& plan, const WeightSource& source) {
      return survey_patches(plan, source);
    };
    const Plan plan = compressed(graph, {{Coding::lossless}, false, survey, &weights});
    pack_weights(plan, weights, [](std::int64_t, std::span<const std::byte>) {});
    std::vector<int> found;
    found.reserve(plan.program.stages.size());
    for (const Stage& stage : plan.program.stages)
      found.push_back(plan.program.bodies[stage.body].packing.patches);
    return found;
  };
  EXPECT_THAT(rooms({"0", "4"}), ElementsAre(4, 4));
  EXPECT_THAT(rooms({"0", "13", "61"}), ElementsAre(28, 28, 0));
}

TEST(Compression, WeightsThatNoLongerCompressAreRefusedAsTheyLoad) {
  Graph graph;
  const Value x = graph.gather(graph.weight("0", {8, 256}, DType::bfloat16), graph.input(TokenField::id));
  graph.output("y", graph.matmul(x, graph.weight("20", {8, 256}, DType::bfloat16)));
  const auto plan = std::make_shared<const Plan>(compressed(graph, {{Coding::lossless}}));
  EXPECT_TRUE(throws<InputError>([&] { on_threads(plan, Sparse()); }, "20 does not compress as it did"));
}

TEST(Compression, OnlyBfloat16CanBeLossless) {
  EXPECT_TRUE(
      throws<InputError>([] { compressed(decoder_graph({.dtype = DType::float16}), {{Coding::lossless}}); },
                         "lossless is for bfloat16, and the model computes in float16"));
}

}  // namespace
}  // namespace onekernel::testing
