#include "ir/index_map.h"

#include <gtest/gtest.h>

#include <set>

#include "ir/formula.h"
#include "ir/views.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace onekernel::testing {
namespace {

IndexMap random_map(Random& random) {
  IndexMap map;
  for (int steps = random.below(4); steps > 0; --steps) {
    Reindex reindex{random.between(0, 2), {Digit{}}};
    if (random.one_in(2)) {
      reindex.digits.resize(random.below(3));
      for (Digit& digit : reindex.digits)
        digit = {random.between(1, 5), random.between(0, 3), random.between(0, 7), random.between(1, 6)};
    }
    map.chain.push_back(reindex);
  }
  return map;
}

TEST(IndexMap, SumsItsDigitsAndAppliesItsChainInOrder) {
  const IndexMap map{{{5, {{.divisor = 4, .stride = 10}, {.shift = 1, .modulus = 4}}}, {0, {{.stride = 2}}}}};
  EXPECT_EQ(map(7), (7 / 4 * 10 + (7 + 1) % 4 + 5) * 2);
  EXPECT_EQ(to_string(map, "c"), "((c / 4 * 10 + (c + 1) % 4 + 5) * 2)");
  EXPECT_EQ(IndexMap{}(7), 7);
}

TEST(IndexMap, ShiftsThatFollowOneAnotherBecomeOne) {
  EXPECT_EQ(IndexMap{}.then({3, {Digit{}}}).then({4, {Digit{}}}), IndexMap{}.then({7, {Digit{}}}));
  EXPECT_EQ(IndexMap{}.then({0, {Digit{}}}), IndexMap{});
}

TEST(IndexMap, ComposingEqualsApplyingInTurn) {
  Random random(1);
  for (int round = 0; round < 500; ++round) {
    const IndexMap first = random_map(random);
    const IndexMap second = random_map(random);
    const IndexMap both = first.followed_by(second);
    for (int column = 0; column < 40; ++column)
      ASSERT_EQ(both(column), second(first(column))) << to_string(both, "c");
  }
}

TEST(IndexMap, AnImageIsExactlyTheColumnsReachedInSeparateSortedRuns) {
  Random random(2);
  for (int round = 0; round < 500; ++round) {
    const IndexMap map = random_map(random);
    const Interval columns{random.between(0, 20), random.between(15, 60)};
    std::set<std::int64_t> want;
    for (std::int64_t column = columns.begin; column < columns.end; ++column) want.insert(map(column));
    std::set<std::int64_t> got;
    for (const Interval& run : map.image(columns)) {
      ASSERT_TRUE(got.empty() || run.begin > *got.rbegin() + 1);
      for (std::int64_t column = run.begin; column < run.end; ++column) got.insert(column);
    }
    ASSERT_EQ(got, want) << to_string(map, "c");
  }
}

TEST(Intervals, JoinWhenTheyTouchOrNest) {
  EXPECT_EQ(joined({{9, 10}, {0, 5}, {1, 2}, {5, 8}}), (std::vector<Interval>{{0, 8}, {9, 10}}));
}

// Both sides of a concat's choice are read, so a map must stay inside even where its part is not taken.
TEST(Views, EveryColumnLandsInsideItsOperand) {
  int maps = 0;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const Graph graph = random_graph(seed);
    for (Value value = 0; value < graph.size(); ++value) {
      const Node& node = graph[value];
      if (!is_pointwise(node) || node.type.columns() > 5000) continue;
      for (int operand = 0; operand < std::ssize(node.inputs); ++operand, ++maps) {
        const std::vector<Interval> image = operand_map(graph, node, operand).image({0, node.type.columns()});
        ASSERT_GE(image.front().begin, 0);
        ASSERT_LE(image.back().end, graph[node.inputs[operand]].type.columns()) << "seed " << seed;
      }
    }
  }
  EXPECT_GT(maps, 1000);
}

Formula centred_with_late_maximum() {
  return {.columns = 8,
          .terms = {term::Read{0, {}, std::nullopt}, term::Stat{0}, term::Apply{Math::subtract, 0, 1}},
          .value = 2,
          .stats = {{Reduction::sum, 0}, {Reduction::max, 2}},
          .span = 4};
}

TEST(Formula, KnowsWhichTermsAndStatsItsValueNeeds) {
  const Formula formula = centred_with_late_maximum();
  EXPECT_EQ(terms_under(formula, 2), (std::vector{true, true, true}));
  EXPECT_EQ(terms_under(formula, 1), (std::vector{false, true, false}));
  EXPECT_EQ(early_stats(formula), 1);
}

TEST(Formula, PrintsOnOneLine) {
  EXPECT_EQ(to_string(centred_with_late_maximum()),
            "t0 = operand0[c]; t1 = stat0; t2 = subtract(t0, t1); stat0 = sum(t0) over 4; "
            "stat1 = max(t2) over 4; t2 for c < 8");
}

}  // namespace
}  // namespace onekernel::testing
