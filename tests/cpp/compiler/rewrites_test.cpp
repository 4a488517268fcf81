#include "compiler/rewrites.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "compiler/uses.h"
#include "support/decoder.h"
#include "support/harness.h"
#include "support/oracle.h"
#include "support/random_graph.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

// Of the nodes that an output needs.
template <class P>
int count(const Graph& graph) {
  const Uses uses(graph);
  int found = 0;
  for (Value value = 0; value < graph.size(); ++value)
    found += uses.live(value) && graph[value].as<P>() ? 1 : 0;
  return found;
}

// Matmuls whose input is computed from a reduction, with no other anchor between.
int matmuls_that_wait_for_a_reduction(const Graph& graph) {
  const Uses uses(graph);
  std::vector<bool> waits(graph.size());
  int found = 0;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool input_waits = std::ranges::any_of(node.inputs, [&](Value input) { return waits[input]; });
    if (node.as<prim::Matmul>()) found += uses.live(value) && input_waits ? 1 : 0;
    waits[value] =
        node.as<prim::Reduce>() || (input_waits && !node.as<prim::Matmul>() && !node.as<prim::Attention>());
  }
  return found;
}

// Without rounding the two graphs differ only by the float32 arithmetic of folded constants. The rewrite
// has fired on a graph if `measure` falls.
void expect_equivalent(Graph (*rewrite)(const Graph&), int (*measure)(const Graph&)) {
  constexpr int kFirings = 40;
  int fired = 0;
  for (std::uint64_t seed = 0; seed < 2000 && fired < kFirings; ++seed) {
    const Graph before = random_graph(seed);
    const Graph after = rewrite(before);
    if (measure(after) < measure(before)) {
      ++fired;
    } else if (seed >= kFirings) {
      continue;
    }
    const SeededWeights weights(before, seed);
    const std::vector<int> ids = random_ids(before, {.seed = seed, .tokens = 5});
    const std::vector<Numbers> want = evaluate(before, weights, ids, Rounding::none);
    const std::vector<Numbers> got = evaluate(after, weights, ids, Rounding::none);
    ASSERT_EQ(after.outputs().size(), before.outputs().size());
    for (const auto& [name, value] : before.outputs()) {
      const Value twin = after.outputs().at(name);
      ASSERT_EQ(after[twin].type, before[value].type);
      for (std::size_t i = 0; i < want[value].size(); ++i)
        ASSERT_NEAR(got[twin][i], want[value][i], 0x1p-18 * (1 + std::abs(want[value][i])))
            << "seed " << seed << ", " << name << "\n"
            << to_string(before) << "became\n"
            << to_string(after);
    }
  }
  EXPECT_EQ(fired, kFirings);
}

TEST(FoldConstants, KeepsTheValuesOfRandomGraphs) {
  expect_equivalent(fold_constants, count<prim::Elementwise>);
}

int experts_that_share_an_input(const Graph& graph) {
  const Uses uses(graph);
  int found = 0;
  for (Value value = 0; value < graph.size(); ++value)
    found += uses.live(value) && graph[value].as<prim::Experts>() && uses.count(graph[value].inputs[0]) > 1
                 ? 1
                 : 0;
  return found;
}

TEST(CopyNorms, KeepsTheValuesOfRandomGraphs) { expect_equivalent(copy_norms, experts_that_share_an_input); }

TEST(MergeMatmuls, KeepsTheValuesOfRandomGraphs) { expect_equivalent(merge_matmuls, count<prim::Matmul>); }

TEST(HoistScales, KeepsTheValuesOfRandomGraphs) {
  expect_equivalent(hoist_scales, matmuls_that_wait_for_a_reduction);
}

TEST(FoldConstants, DropsOnlyOperandsThatChangeNothing) {
  const auto survives = [](Math math, float left, float right) {
    Graph graph;
    const Value x = graph.cast(graph.input(TokenField::id), DType::float32);
    const auto operand = [&](float value) { return std::isnan(value) ? x : graph.scalar(value); };
    const Value a = operand(left);
    graph.output("y", graph.apply(math, a, operand(right)));
    return count<prim::Elementwise>(fold_constants(graph)) == 1;
  };
  constexpr float kX = NAN;
  EXPECT_FALSE(survives(Math::multiply, 1, kX));
  EXPECT_FALSE(survives(Math::divide, kX, 1));
  EXPECT_FALSE(survives(Math::add, 0, kX));
  EXPECT_FALSE(survives(Math::subtract, kX, 0));
  EXPECT_TRUE(survives(Math::divide, 1, kX));
  EXPECT_TRUE(survives(Math::subtract, 0, kX));
  EXPECT_TRUE(survives(Math::multiply, kX, 0));
}

TEST(MergeMatmuls, LeavesAMatrixThatHasAnotherUse) {
  Graph graph;
  const Value table = graph.weight("table", {9, 4}, DType::bfloat16);
  const Value x = graph.gather(table, graph.input(TokenField::id));
  graph.output("tied", graph.matmul(x, table));
  for (const char* name : {"a", "b"})
    graph.output(name, graph.matmul(x, graph.weight(name, {5, 4}, DType::bfloat16)));
  EXPECT_EQ(count<prim::Matmul>(merge_matmuls(graph)), 2);
}

TEST(HoistScales, FreesAMatmulFromItsNormExceptInFloat16) {
  const auto waiting = [](DType dtype) {
    return matmuls_that_wait_for_a_reduction(hoist_scales(decoder_graph({.layers = 0, .dtype = dtype})));
  };
  EXPECT_EQ(waiting(DType::bfloat16), 0);
  EXPECT_EQ(waiting(DType::float32), 0);
  EXPECT_EQ(waiting(DType::float16), 1);
}

TEST(HoistScales, LeavesAnUnscaledProductTheRangeOfFloat32) {
  Graph graph;
  const Value id = graph.input(TokenField::id);
  const Value x = graph.gather(graph.weight("table", {9, 4}, DType::float16), id);
  const Value scaled = graph.apply(Math::multiply, x, graph.apply(Math::rsqrt, id));
  const Value gained = graph.apply(Math::multiply, scaled, graph.weight("gain", {4}, DType::float16));
  graph.output("y", graph.matmul(gained, graph.weight("matrix", {5, 4}, DType::bfloat16)));

  const Graph hoisted = hoist_scales(graph);
  Value matmul = hoisted.outputs().at("y");
  ASSERT_FALSE(hoisted[matmul].as<prim::Matmul>());
  while (!hoisted[matmul].as<prim::Matmul>()) matmul = hoisted[matmul].inputs[0];
  EXPECT_EQ(hoisted[hoisted[matmul].inputs[0]].type.dtype, DType::float32);
}

}  // namespace
}  // namespace onekernel::testing
