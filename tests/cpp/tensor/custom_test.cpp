// Custom operators in graphs and plans. The random graphs check their results.
#include <gtest/gtest.h>

#include <atomic>

#include "base/util.h"
#include "onekernel/error.h"
#include "sketch.h"
#include "support/errors.h"
#include "tensor/plan/verify.h"

namespace onekernel::tensor {
namespace {

using testing::throws;

// Over [rows, 64]. Each tile of 64 rows also reads the row above it.
std::shared_ptr<Custom> with_row_above(std::int64_t rows) {
  Custom custom{"tests::above", "", {Custom::Input{}}, {Element::float32, {rows, 64}}, {64, 64}};
  for (std::int64_t row = 0; row < rows; row += 64)
    custom.regions.push_back({{{std::max<std::int64_t>(row - 1, 0), row + 64}, {0, 64}}});
  return std::make_shared<Custom>(std::move(custom));
}

Sketch after_a_matmul() {
  Sketch graph;
  graph.out(graph.custom(with_row_above(512), {graph.linear(graph.in({512, 256}), 64)}));
  return graph;
}

TEST(CustomStages, WaitOnlyForTheTasksThatWriteTheirRegions) {
  const Plan plan = compile(after_a_matmul(), gpu());
  ASSERT_EQ(plan.tasks.size(), 16);
  for (int tile = 1; tile < 8; ++tile) {
    const std::vector<int>& waits = plan.tasks[8 + tile].waits;
    ASSERT_EQ(waits.size(), 1);
    EXPECT_EQ(plan.events[waits[0]].producers, (std::vector{tile - 1, tile}));
  }
}

TEST(CustomStages, AreVerifiedLikeAnyOther) {
  Plan plan = compile(after_a_matmul(), gpu());
  plan.tasks.back().waits.clear();
  EXPECT_TRUE(throws<InternalError>([&] { verify(plan); }, "tiles 7-8) touches"));
}

TEST(CustomStages, ReadViewsWhereTheyLieAndShareTheirBodies) {
  Sketch graph;
  const std::shared_ptr<Custom> custom = with_row_above(64);
  Value x =
      graph.slice(graph.permute(graph.reshape(graph.in({8, 8, 100}), {64, 100}), {1, 0}), 0, 90, 64, -1);
  for (int layer = 0; layer < 3; ++layer) x = graph.custom(custom, {x});
  graph.out(x);
  const Program program = compile(graph, gpu()).program;
  EXPECT_EQ(program.stages.size(), 3);
  ASSERT_EQ(program.bodies.size(), 2);
  EXPECT_EQ(custom_of(program.bodies[0]).operands[0], (Strided{90, {-1, 100}}));
}

TEST(CustomStages, AreRefusedIfTheyDoNotFitTheirTensors) {
  const auto refuses = [](std::string_view cause, const std::function<void(Custom&)>& damage) {
    Sketch graph;
    const std::shared_ptr<Custom> custom = with_row_above(128);
    damage(*custom);
    return throws<InputError>([&] { graph.custom(custom, {graph.in({128, 64})}); }, cause);
  };
  EXPECT_TRUE(refuses("tile 0 is not inside input 0", [](Custom& c) { c.regions[0][0][0].begin = -1; }));
  EXPECT_TRUE(refuses("tile 1 is not inside input 0", [](Custom& c) { ++c.regions[1][0][1].end; }));
  EXPECT_TRUE(refuses("tile 1 is not inside input 0", [](Custom& c) { c.regions[1][0].pop_back(); }));
  EXPECT_TRUE(refuses("2 tiles, and regions for 1", [](Custom& c) { c.regions.pop_back(); }));
  EXPECT_TRUE(refuses("cannot have tiles of [0, 64]", [](Custom& c) { c.tile[0] = 0; }));
  EXPECT_TRUE(refuses("cannot take 1 inputs", [](Custom& c) { c.parameters.clear(); }));
  EXPECT_TRUE(refuses("cannot be the name", [](Custom& c) { c.name = "a\"\n#error"; }));
}

TEST(CustomStages, EndTheCallWithTheFirstFailureAndRunNothingThatFollowsFromIt) {
  Sketch graph;
  graph.out(graph.custom(with_row_above(192), {graph.custom(with_row_above(192), {graph.in({192, 64})})}));
  testing::Memory memory = testing::random_memory(graph, 1);
  std::atomic<int> followers = 0;
  const RunTile run_tile = [&](const prim::Custom& use, std::int64_t tile, const auto&, TileBytes&) {
    if (use.index == 0 && tile > 0) throw InputError("tile " + std::to_string(tile));
    if (use.index == 1 && tile > 0) ++followers;
  };
  CpuWorkers workers(3);
  const CpuPlan plan = compile(graph, cpu_target(3));
  ASSERT_EQ(plan.workers.size(), 3);
  EXPECT_TRUE(throws<InputError>([&] { workers.call(plan, memory.addresses(), run_tile); }, "tile 1"));
  EXPECT_EQ(followers, 0);
}

}  // namespace
}  // namespace onekernel::tensor
