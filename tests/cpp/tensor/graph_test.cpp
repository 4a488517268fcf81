// What a tensor graph refuses.
#include <gtest/gtest.h>

#include <functional>

#include "onekernel/error.h"
#include "sketch.h"
#include "support/errors.h"

namespace onekernel::tensor {
namespace {

using enum Function;
using testing::throws;

TEST(TensorGraphs, BadOperandsAreRefusedByName) {
  Sketch graph;
  const Value x = graph.in({4, 6});
  const Value n = graph.in({4, 6}, Element::int32);
  const auto refuses = [](std::string_view cause, const std::function<void()>& action) {
    return throws<InputError>(action, cause);
  };
  EXPECT_TRUE(refuses("add: operand 0 is float32 instead of int32", [&] { graph.apply(add, {x, n}); }));
  EXPECT_TRUE(refuses("exp does not take int32", [&] { graph.apply(exp, {n}); }));
  EXPECT_TRUE(refuses("do not broadcast", [&] { graph.apply(add, {x, graph.in({5})}); }));
  EXPECT_TRUE(refuses("reaches outside", [&] { graph.slice(x, 1, 2, 3, 2); }));
  EXPECT_TRUE(refuses("reaches outside", [&] { graph.slice(x, 1, 1, 3, -1); }));
  EXPECT_TRUE(refuses("is no order", [&] { graph.permute(x, {0, 0}); }));
  EXPECT_TRUE(refuses("cannot become", [&] { graph.reshape(x, {5, 5}); }));
  EXPECT_TRUE(refuses("too large", [&] { graph.expand(x, {1 << 30, 1 << 30, 4, 6}); }));
  EXPECT_TRUE(refuses("cannot be an index", [&] { graph.gather(x, {x}); }));
  EXPECT_TRUE(refuses("matmul: float32[4, 6] times", [&] { graph.matmul(x, x, Element::float32); }));
  EXPECT_TRUE(refuses("may share memory", [&] { graph.output(x, {1, 1}); }));
  EXPECT_TRUE(refuses("is not an input", [&] { graph.assign(graph.iota(3), x); }));
}

}  // namespace
}  // namespace onekernel::tensor
