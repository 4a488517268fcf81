// What chosen tensor graphs compile to.
#include <gtest/gtest.h>

#include <algorithm>

#include "sketch.h"

namespace onekernel::tensor {
namespace {

using enum Function;

std::vector<Kind> kinds_of(const Plan& plan) {
  std::vector<Kind> kinds;
  kinds.reserve(plan.program.stages.size());
  for (const Stage& stage : plan.program.stages) kinds.push_back(plan.program.bodies[stage.body].kind);
  return kinds;
}

TEST(TensorFusion, ASoftmaxIsOneStageAtAnySize) {
  for (const std::int64_t rows : {1, 12, 50'000}) {
    Sketch graph;
    graph.out(graph.softmax(graph.in({rows, 700})));
    const Plan plan = compile(graph, gpu());
    ASSERT_EQ(kinds_of(plan), std::vector{Kind::map}) << rows;
    EXPECT_EQ(plan.program.bodies[0].stats.size(), 2);
  }
}

TEST(TensorFusion, AGatedLayerOfOneTokenIsThreeMatmulsAndLayersShareBodies) {
  Sketch graph;
  Value x = graph.in({1, 2048});
  for (int layer = 0; layer < 4; ++layer) {
    const Value scale = graph.apply(rsqrt, {graph.over_rows(add, graph.apply(multiply, {x, x}))});
    const Value normed = graph.apply(multiply, {x, scale});
    const Value gate = graph.apply(sigmoid, {graph.linear(normed, 8192)});
    const Value inner = graph.apply(multiply, {gate, graph.linear(normed, 8192)});
    x = graph.apply(add, {x, graph.linear(inner, 2048)});
  }
  graph.out(x);
  const Plan plan = compile(graph, gpu());
  EXPECT_EQ(kinds_of(plan), std::vector(12, Kind::matmul));
  EXPECT_EQ(plan.program.bodies.size(), 3);
  for (const Task& task : plan.tasks) EXPECT_EQ(task.waits.empty(), task.stage < 2);
  // The gate and its partner share the workers.
  for (const Worker& worker : plan.workers) EXPECT_LE(worker.tasks.size(), 8);
}

TEST(TensorFusion, ALargeMatmulDoesNotComputeItsOperandForEveryTile) {
  Sketch graph;
  graph.out(graph.linear(graph.softmax(graph.in({4096, 4096})), 4096));
  EXPECT_EQ(kinds_of(compile(graph, gpu())), (std::vector{Kind::map, Kind::matmul}));
}

TEST(TensorFusion, ReshapesOfADenseTensorLeaveNoDivision) {
  Sketch graph;
  const Value x = graph.apply(negate, {graph.reshape(graph.in({6, 35, 4}), {14, 3, 20})});
  graph.out(graph.apply(abs, {graph.reshape(x, {5, 7, 24})}));
  const Plan plan = compile(graph, gpu());
  EXPECT_TRUE(std::ranges::none_of(plan.program.bodies.at(0).terms,
                                   [](const Term& t) { return t.as<term::Digit>(); }));
}

TEST(TensorFusion, ACacheIsUpdatedInPlaceAndReadAfterwards) {
  Sketch graph;
  const Value cache = graph.in({8, 512, 64});
  const Value position = graph.constant(std::int64_t{7}, {Element::int64, {}});
  const Value updated = graph.scatter(cache, 1, position, graph.in({8, 1, 64}));
  graph.assign(cache, updated);
  graph.out(graph.matmul(graph.in({8, 4, 512}), updated, Element::float32));
  const Plan plan = compile(graph, gpu());
  EXPECT_EQ(kinds_of(plan), (std::vector{Kind::scatter, Kind::matmul}));
  EXPECT_EQ(plan.workspace_bytes, 0);
  EXPECT_TRUE(matches(graph));
}

TEST(TensorFusion, ALayerOfAStackedCacheIsUpdatedInPlace) {
  Sketch graph;
  const Value caches = graph.in({3, 4, 50, 8});
  Value all = caches;
  for (int layer = 0; layer < 3; ++layer) {
    const Value own = graph.reshape(graph.slice(all, 0, layer, 1), {4, 50, 8});
    const Value rows = graph.replace_slice(graph.slice(own, 0, 0, 2), 1, 7, 1, graph.in({2, 1, 8}));
    all = graph.replace_slice(all, 0, layer, 1,
                              graph.reshape(graph.replace_slice(own, 0, 0, 1, rows), {1, 4, 50, 8}));
    graph.out(graph.reduce(add, graph.slice(all, 0, layer, 1), {2}));
  }
  graph.assign(caches, all);
  const Plan plan = compile(graph, gpu());
  EXPECT_EQ(plan.workspace_bytes, 0);
  for (const Stage& stage : plan.program.stages)
    if (stage.output == 0) {
      EXPECT_EQ(plan.program.bodies[stage.body].extents[Loop::column], 16);
    }
  EXPECT_TRUE(matches(graph));
}

TEST(TensorFusion, AMatmulStoresOneTokenStraightIntoItsCache) {
  Sketch graph;
  const Value cache = graph.in({8, 20, 16});
  const Value key = graph.reshape(graph.linear(graph.in({1, 64}), 128), {8, 1, 16});
  graph.assign(cache, graph.scatter(cache, 1, graph.apply(abs, {graph.in({1}, Element::int64)}), key));
  EXPECT_EQ(kinds_of(compile(graph, gpu())), std::vector{Kind::matmul});
  EXPECT_TRUE(matches(graph));
}

TEST(TensorFusion, ALongSliceIsReplacedByAllWorkers) {
  Sketch graph;
  const Value x = graph.in({1'000'000});
  graph.assign(x, graph.replace_slice(x, 0, 5, 1, graph.in({900'000})));
  const Plan plan = compile(graph, gpu());
  EXPECT_EQ(kinds_of(plan), std::vector{Kind::map});
  EXPECT_GT(plan.workers.size(), 100);
}

TEST(TensorFusion, InputsCanSwap) {
  Sketch graph;
  const Value a = graph.in({300});
  const Value b = graph.in({300});
  graph.assign(a, b);
  graph.assign(b, a);
  graph.out(graph.apply(subtract, {a, b}));
  EXPECT_TRUE(matches(graph));
}

TEST(TensorFusion, AnInputCanTakeWhatAnotherHeldBetweenTwoUpdates) {
  for (const Dims& dims : {Dims{6}, Dims{2, 3}}) {
    Sketch graph;
    const Value cache = graph.in({6});
    const Value snapshot = graph.in(dims);
    const Value first = graph.scatter(cache, 0, graph.iota(3), graph.in({3}));
    graph.assign(snapshot, graph.reshape(first, dims));
    graph.assign(cache, graph.scatter(first, 0, graph.iota(5), graph.in({5})));
    EXPECT_TRUE(matches(graph));
  }
}

TEST(TensorFusion, LongAndBranchingChainsGiveBodiesOfBoundedSize) {
  Sketch graph;
  Value x = graph.in({400}, Element::int32);
  for (std::int64_t size = 399; size > 300; --size)
    x = graph.apply(add, {graph.slice(x, 0, 0, size), graph.slice(x, 0, 1, size)});
  for (int i = 0; i < 3000; ++i) x = graph.apply(negate, {x});
  graph.out(x);
  const Plan plan = compile(graph, gpu());
  for (const Body& body : plan.program.bodies) EXPECT_LT(body.terms.size(), 1500);
}

TEST(TensorFusion, ALongReductionIsSharedByWorkers) {
  Sketch graph;
  const Value x = graph.in({2, 20'001}, Element::bfloat16);
  graph.out(graph.apply(subtract, {x, graph.over_rows(add, x)}));
  const Plan plan = compile(graph, gpu());
  EXPECT_GT(std::ranges::count(plan.tasks, 0, &Task::stage), 10);
  EXPECT_TRUE(matches(graph));
}

TEST(TensorPlans, IndependentBranchesRunOnDifferentWorkers) {
  Sketch graph;
  for (int branch = 0; branch < 4; ++branch) graph.out(graph.linear(graph.linear(graph.in({1, 512}), 64), 8));
  const Plan plan = compile(graph, gpu());
  for (const Worker& worker : plan.workers)
    EXPECT_LE(std::ranges::count_if(worker.tasks, [&](int task) { return plan.tasks[task].waits.empty(); }),
              1);
}

TEST(TensorPlans, ATaskWaitsOnlyForTheRowsThatItReads) {
  Sketch graph;
  graph.out(graph.softmax(graph.linear(graph.in({64 * 132, 64}), 64)));
  const Plan plan = compile(graph, gpu());
  EXPECT_EQ(plan.tasks.size(), 2 * 132);
  EXPECT_EQ(plan.dependencies, 132);
}

TEST(TensorPlans, AShortAttentionHeadStaysOnOneWorkerWithoutAHandOff) {
  Sketch graph;
  const Value scores = graph.matmul(graph.in({8, 1, 64}), graph.in({8, 64, 160}), Element::float32);
  graph.out(graph.matmul(graph.softmax(scores), graph.in({8, 160, 64}), Element::float32));
  const Plan plan = compile(graph, gpu());
  EXPECT_EQ(plan.workers.size(), 8);
  EXPECT_TRUE(plan.events.empty());
}

TEST(TensorPlans, ALargeWorkspaceIsReused) {
  Sketch graph;
  Value x = graph.in({4096, 1024});
  for (int layer = 0; layer < 20; ++layer) x = graph.linear(x, 1024);
  graph.out(x);
  EXPECT_EQ(compile(graph, gpu()).workspace_bytes, 2 * 4096 * 1024 * 4);
}

}  // namespace
}  // namespace onekernel::tensor
