// Calls of tensor plans on the CPU.
#include <gtest/gtest.h>

#include <array>

#include "onekernel/error.h"
#include "sketch.h"
#include "support/errors.h"

namespace onekernel::tensor {
namespace {

using enum Function;
using testing::throws;

TEST(TensorCalls, MatmulsMatchPastTheSizesOfTheirBlocks) {
  for (const auto& [rows, depth, columns] : {std::array{300, 33, 270}, {2, 9000, 20}, {1, 64, 600}}) {
    Sketch graph;
    const Value x = graph.in({rows, depth}, Element::float16);
    graph.out(graph.linear(x, columns));
    graph.out(graph.matmul(x, graph.in({depth, 9}, Element::float16), Element::float32));
    EXPECT_TRUE(matches(graph, cpu_target(1))) << rows;
  }
}

TEST(TensorCalls, EmptyTensorsNeedNoMemoryAndReduceToTheIdentity) {
  Sketch graph;
  const Value none = graph.in({3, 0});
  graph.out(graph.apply(exp, {none}));
  graph.out(graph.reduce(multiply, none, {1}));
  graph.out(graph.matmul(none, graph.in({0, 1}), Element::float32));
  std::vector<float> products(3, 7);
  std::vector<float> sums(3, 7);
  const std::vector<void*> arguments{nullptr, nullptr, products.data(), nullptr, sums.data()};
  CpuWorkers(1).call(compile(graph, cpu_target(1)), arguments);
  EXPECT_EQ(products, std::vector<float>(3, 1));
  EXPECT_EQ(sums, std::vector<float>(3, 0));
}

TEST(TensorCalls, ABadIndexOrDivisorFailsTheCallAndNotTheNext) {
  Sketch graph;
  const Value index = graph.in({1}, Element::int64);
  graph.set_scope("look\nup");
  const Value found = graph.gather(graph.iota(4), {index});
  graph.out(graph.apply(divide, {graph.constant(std::int64_t{6}, {Element::int64, {50'000}}), found}));
  const Plan plan = compile(graph, cpu_target(2));
  CpuWorkers workers(2);
  std::vector<std::int64_t> results(50'000);
  const auto call = [&](std::int64_t at) { workers.call(plan, std::vector<void*>{&at, results.data()}); };
  for (const std::int64_t bad : {-1, 4, 0})
    EXPECT_TRUE(throws<InputError>([&] { call(bad); }, R"("look\nup")"));
  call(3);
  EXPECT_EQ(results, std::vector<std::int64_t>(50'000, 2));
  EXPECT_TRUE(throws<InputError>([&] { workers.call(plan, {}); }, "has 0 arguments instead of 2"));
}

}  // namespace
}  // namespace onekernel::tensor
