// Other tests lean on the naive evaluator, so here it meets numbers that are plain from the definitions.
#include "support/oracle.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

class OracleTest : public ::testing::Test {
 protected:
  Graph graph;
  Value id = graph.input(TokenField::id);

  Numbers numbers(Value value, const std::vector<int>& ids = {0}, Rounding rounding = Rounding::none) {
    return evaluate(graph, SeededWeights(graph, 1), ids, rounding)[value];
  }
};

TEST_F(OracleTest, ViewsMoveElementsAsInNumPy) {
  const Value x = graph.reshape(graph.constant({0, 1, 2, 3, 4, 5}), {2, 3});
  const Value column = graph.slice(x, 1, 2, 3);
  EXPECT_EQ(numbers(graph.transpose(x)), (Numbers{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(numbers(graph.concat({column, x}, 1)), (Numbers{2, 0, 1, 2, 5, 3, 4, 5}));
  EXPECT_EQ(numbers(graph.apply(Math::subtract, column, x)), (Numbers{2, 1, 0, 2, 1, 0}));
  EXPECT_EQ(numbers(graph.reduce(Reduction::sum, graph.apply(Math::multiply, x, id)), {1, 10}),
            (Numbers{3, 12, 30, 120}));
}

TEST_F(OracleTest, MatmulTakesARowOfTheMatrixForEachColumn) {
  const Value matrix = graph.weight("matrix", {3, 2}, DType::float16);
  const Value y = graph.matmul(graph.apply(Math::multiply, id, graph.constant({0, 1})), matrix);
  const Numbers elements = numbers(matrix);
  EXPECT_EQ(numbers(y, {2}), (Numbers{2 * elements[1], 2 * elements[3], 2 * elements[5]}));
}

TEST_F(OracleTest, AttentionWithEqualScoresAveragesItsWindow) {
  const Value v = graph.reshape(id, {1, 1});
  const Value y = graph.attention(graph.concat({v, v}, 0), v, v, 0, 2);
  EXPECT_EQ(numbers(y, {2, 4, 10}), (Numbers{2, 2, 3, 3, 7, 7}));
}

TEST_F(OracleTest, ArgmaxTakesTheFirstLargestAndNanIsLargest) {
  const Value x = graph.apply(Math::multiply, id, graph.constant({1, 7, 7}));
  const Value root = graph.apply(Math::sqrt, graph.apply(Math::multiply, id, graph.constant({9, 1, -1})));
  EXPECT_EQ(numbers(graph.argmax(x), {1, 0}), (Numbers{1, 0}));
  EXPECT_EQ(numbers(graph.argmax(root), {1}), (Numbers{2}));
}

TEST_F(OracleTest, AcceptsRoundingButNotOneWrongElement) {
  const Value x = graph.cast(graph.apply(Math::sin, id), DType::bfloat16);
  graph.output("x", x);
  const std::vector<int> ids{1, 2, 3, 4, 5};
  const Oracle oracle(graph, SeededWeights(graph, 1), ids);
  Numbers got = numbers(x, ids, Rounding::every_node);
  ASSERT_NE(got, numbers(x, ids));
  EXPECT_EQ(oracle.fault_in("x", got), "");
  for (const double wrong : {got[3] * 1.03, std::nan("")}) {
    got[3] = wrong;
    EXPECT_NE(oracle.fault_in("x", got).find("at token 3"), std::string::npos);
  }
  EXPECT_NE(oracle.fault_in("x", {}), "");
}

}  // namespace
}  // namespace onekernel::testing
