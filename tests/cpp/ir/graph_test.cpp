#include "onekernel/graph.h"

#include <gtest/gtest.h>

#include <cmath>

#include "ir/print.h"
#include "onekernel/error.h"
#include "support/errors.h"

namespace onekernel::testing {
namespace {

#define EXPECT_REFUSED(call, cause) EXPECT_TRUE(throws<InputError>([&] { (void)(call); }, cause))

class GraphTest : public ::testing::Test {
 protected:
  Graph graph;
  Value id = graph.input(TokenField::id);
  Value table = graph.weight("table", {10, 24}, DType::bfloat16);
  Value row = graph.gather(table, id);
  Value heads = graph.reshape(row, {6, 4});

  [[nodiscard]] std::string type(Value value) const { return to_string(graph[value].type); }
};

TEST_F(GraphTest, OperandsBroadcastFromTheirLastAxis) {
  EXPECT_EQ(type(graph.apply(Math::add, heads, graph.weight("a", {4}, DType::bfloat16))),
            "bfloat16[tokens, 6, 4]");
  EXPECT_EQ(type(graph.apply(Math::add, graph.weight("b", {3, 1, 1}, DType::bfloat16), heads)),
            "bfloat16[tokens, 3, 6, 4]");
  EXPECT_REFUSED(graph.apply(Math::add, heads, row),
                 "add: bfloat16[tokens, 6, 4] and bfloat16[tokens, 24] do not broadcast");
}

TEST_F(GraphTest, UnlikeDtypesAndIntegersGiveFloat32ButAScalarDoesNotWiden) {
  EXPECT_EQ(type(graph.apply(Math::add, row, graph.cast(row, DType::float16))), "float32[tokens, 24]");
  EXPECT_EQ(type(graph.apply(Math::add, id, id)), "float32[tokens, 1]");
  EXPECT_EQ(type(graph.apply(Math::negate, id)), "float32[tokens, 1]");
  EXPECT_EQ(type(graph.apply(Math::add, row, graph.constant({2}))), "float32[tokens, 24]");
  EXPECT_EQ(type(graph.apply(Math::add, row, graph.scalar(2))), "bfloat16[tokens, 24]");
}

TEST_F(GraphTest, ExpertsFitTheirRouteTheirInputAndTheirBiases) {
  const Value route = graph.route(row, 6, true);
  const Value stack = graph.weight("stack", {24, 5, 4}, DType::float16);
  EXPECT_EQ(type(route), "float32[tokens, 2, 6]");
  EXPECT_EQ(type(graph.experts(heads, route, stack)), "float16[tokens, 6, 5]");
  EXPECT_EQ(type(graph.combine(heads, route)), "bfloat16[tokens, 4]");
  EXPECT_REFUSED(graph.route(row, 25, true), "25 cannot be chosen of bfloat16[tokens, 24]");
  EXPECT_REFUSED(graph.route(heads, 1, true), "is not one row a token");
  EXPECT_REFUSED(graph.experts(heads, row, stack), "is not a route");
  EXPECT_REFUSED(graph.experts(heads, route, graph.slice(stack, 1, 0, 2)), "is not a matrix for each");
  EXPECT_REFUSED(graph.experts(heads, route, graph.transpose(stack)), "does not fit 6 of the matrices");
  EXPECT_REFUSED(graph.experts(heads, route, stack, table), "biases bfloat16[10, 24] do not fit");
  EXPECT_REFUSED(graph.combine(row, route), "is not a row for each of 6 choices");
  EXPECT_REFUSED(graph.input(TokenField::expert), "come from a route");
  EXPECT_REFUSED(graph.attention(heads, heads, heads, 1, 0, 0, row), "sinks bfloat16[tokens, 24] do not fit");
}

TEST_F(GraphTest, NegativeAxesCountFromTheEnd) {
  EXPECT_EQ(type(graph.slice(heads, -1, 1, 3)), "bfloat16[tokens, 6, 2]");
  EXPECT_EQ(type(graph.concat({heads, heads}, -2)), "bfloat16[tokens, 12, 4]");
  EXPECT_REFUSED(graph.slice(heads, -3, 0, 1), "has no axis -3");
  EXPECT_REFUSED(graph.concat({heads}, 2), "has no axis 2");
}

TEST_F(GraphTest, ANameIsOneWeight) {
  EXPECT_EQ(graph.weight("table", {10, 24}, DType::bfloat16), table);
  EXPECT_REFUSED(graph.weight("table", {24, 10}, DType::bfloat16), "table is both");
  EXPECT_REFUSED(graph.weight("table", {10, 24}, DType::float16), "table is both");
}

TEST_F(GraphTest, RefusesEmptyAndOverflowingShapes) {
  EXPECT_REFUSED(graph.weight("a", {0, 3}, DType::float32), "empty or too large");
  EXPECT_REFUSED(graph.weight("b", {1 << 30, 1 << 30, 1 << 30}, DType::float32), "empty or too large");
  EXPECT_REFUSED(graph.constant({}), "empty or too large");
  EXPECT_REFUSED(graph.reshape(row, {-4, -6}), "empty or too large");
}

TEST_F(GraphTest, RefusesViewsThatDoNotFit) {
  EXPECT_REFUSED(graph.reshape(row, {5, 5}), "cannot become bfloat16[tokens, 5, 5]");
  EXPECT_REFUSED(graph.transpose(heads), "is not a matrix");
  EXPECT_REFUSED(graph.slice(row, 0, 20, 25), "has no range 20-25");
  EXPECT_REFUSED(graph.slice(row, 0, 3, 3), "has no range 3-3");
  EXPECT_REFUSED(graph.view(row, {2, 12}, {12, 1}, 1), "must stay in");
  EXPECT_REFUSED(graph.view(row, {2}, {-1}), "must stay in");
  EXPECT_REFUSED(graph.view(row, {2, 12}, {1}), "a stride for each axis");
  EXPECT_REFUSED(graph.concat({}, 0), "no parts");
  EXPECT_REFUSED(graph.concat({heads, row}, 0), "differ beside axis 0");
  EXPECT_REFUSED(graph.concat({heads, graph.reshape(row, {4, 6})}, 1), "differ beside axis 1");
}

TEST_F(GraphTest, AMatrixIsAWeightItsTransposeOrSuchJoinedByRows) {
  const Value other = graph.transpose(graph.weight("other", {24, 7}, DType::bfloat16));
  EXPECT_EQ(type(graph.matmul(row, graph.concat({table, other}, 0))), "bfloat16[tokens, 17]");
  EXPECT_REFUSED(graph.matmul(row, graph.apply(Math::negate, table)), "is not a matrix");
  EXPECT_REFUSED(graph.gather(graph.concat({table, table}, 1), id), "is not a matrix");
  const Value half = graph.weight("half", {3, 24}, DType::float16);
  EXPECT_REFUSED(graph.matmul(row, graph.concat({table, half}, 0)), "is not a matrix");
  EXPECT_REFUSED(graph.matmul(heads, table), "does not fit the matrix bfloat16[10, 24]");
}

TEST_F(GraphTest, AttentionNeedsWholeGroupsOfLikeHeads) {
  const Value two = graph.slice(heads, 0, 0, 2);
  const Value four = graph.slice(heads, 0, 0, 4);
  EXPECT_EQ(type(graph.attention(heads, two, two, 1)), "bfloat16[tokens, 6, 4]");
  EXPECT_REFUSED(graph.attention(heads, four, four, 1), "do not fit together");
  EXPECT_REFUSED(graph.attention(heads, two, heads, 1), "do not fit together");
  EXPECT_REFUSED(graph.attention(row, row, row, 1), "do not fit together");
  EXPECT_REFUSED(graph.attention(heads, two, two, NAN), "out of range");
  EXPECT_REFUSED(graph.attention(heads, two, two, 1, -1), "out of range");
}

TEST_F(GraphTest, RefusesOperandsOfTheWrongKind) {
  EXPECT_REFUSED(graph.apply(Math::add, row), "add takes two operands");
  EXPECT_REFUSED(graph.apply(Math::exp, row, row), "exp takes one operand");
  EXPECT_REFUSED(graph.apply(Math::exp, 99), "value 99 is not in this graph");
  EXPECT_REFUSED(graph.cast(row, DType::int32), "cannot become int32");
  EXPECT_REFUSED(graph.weight("a", {1}, DType::int32), "floating-point");
  EXPECT_REFUSED(graph.reduce(Reduction::sum, table), "not per token");
  EXPECT_REFUSED(graph.gather(table, graph.argmax(row)), "id or position");
  EXPECT_REFUSED(graph.argmax(heads), "not one row a token");
}

TEST_F(GraphTest, AnOutputIsPerTokenAndNamedOnce) {
  graph.output("x", row);
  EXPECT_REFUSED(graph.output("x", heads), "named twice");
  EXPECT_REFUSED(graph.output("y", table), "not per token");
}

TEST_F(GraphTest, PrintsOneNodeALine) {
  graph.output("best", graph.reduce(Reduction::max, graph.slice(heads, 1, 1, 3)));
  EXPECT_EQ(to_string(graph),
            "%0 = input id : int32[tokens, 1]\n"
            "%1 = weight table : bfloat16[10, 24]\n"
            "%2 = gather %1 %0 : bfloat16[tokens, 24]\n"
            "%3 = reshape %2 : bfloat16[tokens, 6, 4]\n"
            "%4 = slice %3 axis=1 begin=1 : bfloat16[tokens, 6, 2]\n"
            "%5 = reduce %4 max : float32[tokens, 6, 1]\n"
            "output best = %5\n");
}

}  // namespace
}  // namespace onekernel::testing
