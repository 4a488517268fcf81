// How routes and experts are planned, and what they compute in the cases that have one right answer.
#include <gmock/gmock.h>

#include <cmath>

#include "base/util.h"
#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "onekernel/error.h"
#include "support/errors.h"
#include "support/harness.h"
#include "support/mixture.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

using ::testing::ElementsAre;

std::vector<float> route_of(const std::vector<float>& scores, int k, bool normalise) {
  Graph graph;
  const Value nothing = graph.apply(Math::keep, graph.input(TokenField::id), graph.scalar(0));
  graph.output("route", graph.route(graph.apply(Math::add, nothing, graph.constant(scores)), k, normalise));
  const auto plan = std::make_shared<const Plan>(compile(graph, cpu_target(1), 1));
  const auto backend = cpu::make_backend(plan, SeededWeights(graph, 0), {});
  const int zero = 0;
  backend->run({.request = {.prompt = &zero, .prompt_length = 1, .prompt_width = 1, .pages = &zero}});
  return backend->read(plan->program.outputs.at("route"), {0, 1});
}

TEST(Route, TakesTheLargestFirstAndOfEqualsTheLowerNumber) {
  EXPECT_THAT(route_of({1, 2, 4, 2, 2}, 3, false), ElementsAre(2, 1, 3, 4, 2, 2));
  EXPECT_THAT(route_of({1, 2, 4, 2, 2}, 3, true), ElementsAre(2, 1, 3, 0.5, 0.25, 0.25));
}

TEST(Route, NamesNoExpertTwiceAmongNansAndInfinities) {
  const std::vector<float> route = route_of({-INFINITY, NAN, -INFINITY, INFINITY, NAN}, 5, false);
  EXPECT_THAT(std::vector(route.begin(), route.begin() + 5), ElementsAre(1, 4, 3, 0, 2));
}

TEST(Experts, TakeFiveStagesALayerAndNoneForTheirNorm) {
  std::vector<std::string> names;
  for (const Stage& stage : compile(mixture_graph(), gpu_target(), 1).program.stages)
    if (stage.name.starts_with("layers.1.")) names.push_back(stage.name.substr(9));
  EXPECT_THAT(names, ElementsAre("router", "route", "gate_up", "down", "combine"));
}

TEST(Experts, OfOneChoiceNeedNoStageForTheirSum) {
  const auto stages = [](int chosen) {
    return compile(mixture_graph({.chosen = chosen}), gpu_target(), 1).program.stages.size();
  };
  EXPECT_EQ(stages(1) + MixtureShape().layers, stages(2));
}

TEST(Experts, CountOnlyTheChosenInTheBytesOfAStep) {
  const auto bytes = [](int chosen) {
    return bytes_per_step(compile(mixture_graph({.layers = 1, .chosen = chosen}), cpu_target(1), 1).program,
                          0);
  };
  constexpr MixtureShape kShape;
  EXPECT_EQ(bytes(4) - bytes(3), 3 * kShape.hidden * kShape.inner * 2);
}

TEST(Experts, ThatAGpuCannotTakeAreRefusedByName) {
  const auto refused = [](const MixtureShape& shape, std::string_view cause) {
    EXPECT_NO_THROW(compile(mixture_graph(shape), cpu_target(2), 1));
    return throws<InputError>([&] { compile(mixture_graph(shape), gpu_target(), 1); }, cause);
  };
  EXPECT_TRUE(refused({.experts = 257},
                      "layers.0.route: the GPU chooses up to 16 of up to 256 experts, not 3 of 257"));
  EXPECT_TRUE(refused({.experts = 20, .chosen = 17}, "not 17 of 20"));
  EXPECT_TRUE(refused({.inner = 20}, "layers.0.down: the GPU takes experts whose sizes are multiples of 8"));
}

}  // namespace
}  // namespace onekernel::testing
