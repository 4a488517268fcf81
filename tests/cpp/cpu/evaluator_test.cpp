#include "ops/cpu/evaluator.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>

#include "ops/layout.h"

namespace onekernel::cpu {
namespace {

using Floats = std::vector<float>;

constexpr std::int64_t kColumns = 700;  // some chunks and a part of one

// An operand whose element i is i. Token 1's row starts at element 5000.
class EvaluatorTest : public ::testing::Test {
 protected:
  EvaluatorTest() { std::iota(elements.begin(), elements.end(), 0.0F); }

  template <class Want>
  void expect(const Formula& formula, Interval columns, Want want) {
    const Evaluator evaluator(formula);
    Floats workspace(evaluator.workspace_size(), NAN);
    Floats got(columns.size());
    evaluator.evaluate(leaves, columns, got.data(), workspace.data());
    for (std::int64_t c = columns.begin; c < columns.end; ++c)
      ASSERT_EQ(got[c - columns.begin], want(c)) << c;
  }

  Floats elements = Floats(20'000);
  Operand operand{std::as_bytes(std::span(elements)).data(), DType::float32, kColumns, 5000 * sizeof(float)};
  std::array<float, kMaxStats> stats{};
  Leaves leaves{.operands = {&operand, 1}, .token = 1, .id = 11, .position = 3, .stats = stats.data()};
};

const std::vector<IndexMap>& maps() {
  static const std::vector<IndexMap> all{
      {},
      {{{9, {}}}},                                                             // one column for all
      {{{0, {{.divisor = 48}}}}},                                              // one for each group
      {{{1, {{.stride = 3}}}}},                                                // every third
      {{{0, {{.divisor = 70, .stride = 70}, {.shift = 35, .modulus = 70}}}}},  // halves swapped
      {{{0, {{.modulus = 7, .stride = 100}, {.divisor = 7}}}}},                // transposed
  };
  return all;
}

TEST_F(EvaluatorTest, ReadsATokensRowThroughAnyIndexMap) {
  for (const IndexMap& map : maps())
    expect({kColumns, {term::Read{0, map}}}, {13, 690}, [&](std::int64_t c) { return 5000 + map(c); });
}

TEST_F(EvaluatorTest, LooksUpARowOfAPackedMatrix) {
  operand.token_bytes = 0;
  expect({kColumns, {term::Read{0, {}, TokenField::id}}}, {13, kColumns},
         [](std::int64_t c) { return packed_index(11, c, kColumns); });
}

TEST_F(EvaluatorTest, ChoosesByColumnEvenBetweenUniformTerms) {
  for (const IndexMap& map : maps())
    expect({kColumns, {term::Literal{-1}, term::Field{TokenField::position}, term::Choose{map, 10, 0, 1}}, 2},
           {1, kColumns}, [&](std::int64_t c) { return map(c) < 10 ? -1 : 3; });
}

TEST_F(EvaluatorTest, GivesEachSpanItsOwnStatsWhichMayBuildOnEachOther) {
  // x - max(x) + sum(x - max(x)), over spans of 350.
  const Formula formula{kColumns,
                        {term::Read{0, {}}, term::Stat{0}, term::Apply{Math::subtract, 0, 1}, term::Stat{1},
                         term::Apply{Math::add, 2, 3}},
                        4,
                        {{Reduction::max, 0}, {Reduction::sum, 2}},
                        350};
  expect(formula, {0, kColumns}, [](std::int64_t c) { return c % 350 - 349 - 349 * 175; });
}

TEST_F(EvaluatorTest, AnEpilogueSeesEachArmAndTheInputsStats) {
  stats[1] = 0.5F;
  leaves.results = elements.data();
  leaves.arms = 2;
  const Formula formula{kColumns,
                        {term::Result{0}, term::Result{1}, term::Stat{1}, term::Apply{Math::multiply, 1, 2},
                         term::Apply{Math::add, 0, 3}},
                        4};
  expect(formula, {100, kColumns}, [](std::int64_t c) { return static_cast<double>(3 * (c - 100)) + 0.5; });
}

TEST(Reduce, TheMaximumKeepsANanWhereverItIs) {
  for (int at = 0; at < 37; ++at) {
    Floats values(37, -5);
    values[at] = -2;
    EXPECT_EQ(reduce(Reduction::max, values.data(), 37), -2);
    values[at] = NAN;
    EXPECT_TRUE(std::isnan(reduce(Reduction::max, values.data(), 37)));
  }
}

}  // namespace
}  // namespace onekernel::cpu
