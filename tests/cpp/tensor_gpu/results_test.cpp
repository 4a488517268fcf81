// The kernel's results against the naive evaluation of its graph, element for element.
#include <gmock/gmock.h>

#include <set>

#include "base/util.h"
#include "support/seeds.h"
#include "support/tensor/random_graph.h"
#include "tensor/cuda/method.h"
#include "tensor_gpu/device.h"

namespace onekernel::tensor {
namespace {

using ::testing::AllOf;
using testing::Case;
using ::testing::Contains;
using testing::dense_input;
using testing::dense_output;
using ::testing::Each;
using ::testing::Field;
using ::testing::Gt;
using ::testing::Lt;
using testing::make_case;
using testing::matches_oracle;
using testing::Random;
using ::testing::Truly;

constexpr GpuSettings kSizesVary{.sizes_vary = true};

void expect_all_match(const std::vector<Case>& cases) {
  testing::compile_ahead(cases);
  for (int i = 0; i < count_of(cases); ++i) EXPECT_TRUE(matches_oracle(cases[i], i)) << "case " << i;
}

TEST(TensorKernel, MatchesTheOracleOnRandomGraphs) {
  constexpr std::uint64_t kAtOnce = 50;
  const std::uint64_t count = testing::seed_count() / 5;
  for (std::uint64_t first = 0; first < count; first += kAtOnce) {
    std::vector<Case> cases;
    testing::for_seeds(first, std::min(kAtOnce, count - first), [&](std::uint64_t seed, Random& random) {
      const Tuning tuning{.grain = random.pick({1e-3, 1e-2, 1.0}),
                          .reuse_from_bytes = random.pick<std::int64_t>({0, Tuning{}.reuse_from_bytes})};
      const GpuSettings settings{.sizes_vary = random.pick({false, true}),
                                 .ring_slots = random.pick({2, 4}),
                                 .prefetch_bytes = random.pick({0, 64, 1 << 17})};
      cases.push_back(
          make_case(testing::random_tensor_graph(seed), random.pick({1, 3, 6}), tuning, settings));
    });
    SCOPED_TRACE(::testing::Message() << "cases count from seed " << first);
    expect_all_match(cases);
  }
}

struct Shape {
  std::int64_t batches;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
};

// How an operand [batch, outer, depth] comes about.
enum class Form : std::uint8_t {
  along_depth,
  along_outer,
  formula_along_depth,
  formula_along_outer,
  widened
};

Value operand(Graph& graph, Element element, Form form, const Dims& dims) {
  if (form == Form::widened) return graph.cast(dense_input(graph, Element::bfloat16, dims), element);
  // Lines are padded to whole pieces in some, so that a ragged edge is also met by the copies.
  const auto pitch = [&](std::int64_t length) { return dims[0] == 1 ? round_up(length, 8) : length; };
  const bool along_depth = form == Form::along_depth || form == Form::formula_along_depth;
  const Value x =
      graph.input({element, dims}, along_depth ? Dims{dims[1] * pitch(dims[2]), pitch(dims[2]), 1}
                                               : Dims{dims[2] * pitch(dims[1]), 1, pitch(dims[1])});
  return form == Form::along_depth || form == Form::along_outer ? x : graph.apply(Function::negate, {x});
}

// Products with a bias, whose sums are exact. With `has_stats`, the left operand and the result both use a
// stat.
Graph matmuls(Element element, Form left_form, Form right_form, const std::vector<Shape>& shapes,
              bool has_stats = false) {
  Graph graph;
  for (const auto [batches, rows, depth, columns] : shapes) {
    Value left = operand(graph, element, left_form, {batches, rows, depth});
    Value bias = dense_input(graph, Element::float32, {columns});
    if (has_stats) {
      const Value most = graph.reshape(graph.reduce(Function::maximum, left, {2}), {batches, rows, 1});
      const Value sum = graph.reduce(Function::add, graph.cast(left, Element::float32), {2});
      bias = graph.apply(Function::add, {bias, graph.reshape(sum, {batches, rows, 1})});
      left = graph.apply(Function::subtract, {left, most});
    }
    const Value right =
        graph.permute(operand(graph, element, right_form, {batches, columns, depth}), {0, 2, 1});
    dense_output(graph, graph.apply(Function::add, {graph.matmul(left, right, Element::float32), bias}));
  }
  return graph;
}

// Each form of each operand, in each type. The shapes share their code, since sizes vary.
std::vector<Case> matmul_cases(const std::vector<Shape>& shapes) {
  using enum Form;
  using enum Element;
  std::vector<Case> cases;
  const auto add = [&](Element element, Form left, Form right, bool has_stats = false) {
    // So large a grain fuses all that can be.
    cases.push_back(make_case(matmuls(element, left, right, shapes, has_stats), 2, {.grain = 4}, kSizesVary));
  };
  for (const Element element : {bfloat16, float32}) {
    add(element, along_depth, along_depth);
    add(element, along_outer, along_outer);
    add(element, formula_along_depth, formula_along_outer, true);
    add(element, formula_along_outer, formula_along_depth);
  }
  add(float16, along_depth, along_outer, true);
  add(float32, along_depth, widened);
  return cases;
}

std::vector<Method> methods_of(const std::vector<Case>& cases) {
  std::vector<Method> matmuls;
  for (const Case& of : cases)
    for (const Method& method : choose_methods(of.plan, of.settings))
      if (method.path != Path::map) matmuls.push_back(method);
  return matmuls;
}

// Whether it is in place, and along the depth.
std::set<std::pair<bool, bool>> forms_of(const std::vector<Method>& methods, Factor Method::* factor) {
  std::set<std::pair<bool, bool>> forms;
  for (const Method& method : methods)
    forms.emplace((method.*factor).pitch.has_value(), (method.*factor).along_depth);
  return forms;
}

TEST(TensorKernel, MultipliesFewRowsByAnyOperand) {
  const std::vector<Case> cases = matmul_cases(
      {{1, 1, 2501, 19}, {1, 1, 64, 700}, {1, 16, 330, 150}, {5, 3, 7, 9}, {1, 9, 129, 33}, {2, 8, 96, 48}});
  const std::vector<Method> methods = methods_of(cases);
  EXPECT_THAT(methods, Each(Field(&Method::path, Path::skinny)));
  EXPECT_THAT(methods, Contains(Truly([](const Method& m) { return m.most_columns > m.panel_columns; })));
  EXPECT_EQ(forms_of(methods, &Method::left).size(), 2);
  EXPECT_EQ(forms_of(methods, &Method::right).size(), 4);
  expect_all_match(cases);
}

TEST(TensorKernel, MultipliesManyRowsByAnyOperand) {
  const std::vector<Case> cases =
      matmul_cases({{1, 17, 269, 21}, {1, 130, 20, 70}, {3, 19, 5, 3}, {1, 64, 64, 64}});
  const std::vector<Method> methods = methods_of(cases);
  EXPECT_THAT(methods, Each(Field(&Method::path, Path::tiled)));
  EXPECT_EQ(forms_of(methods, &Method::left).size(), 4);
  EXPECT_EQ(forms_of(methods, &Method::right).size(), 4);
  expect_all_match(cases);
}

TEST(TensorKernel, MultipliesRowsThatDoNotFitInSharedMemory) {
  std::vector<Case> cases;
  for (const bool has_stats : {false, true})
    cases.push_back(make_case(matmuls(Element::float32, Form::along_depth, Form::along_depth,
                                      {{2, 7, 1000, 20}, {1, 1, 7000, 3}}, has_stats),
                              2, {.grain = 4}, {}, 110 << 10));
  EXPECT_THAT(methods_of(cases), Contains(Field(&Method::rows_at_once, AllOf(Gt(1), Lt(7)))));
  EXPECT_THAT(methods_of(cases), Contains(Field(&Method::path, Path::tiled)));
  expect_all_match(cases);
}

// A thread past the edge repeats the last element, which must not meet the other operand's zero.
TEST(TensorKernel, KeepsAnInfinityAtTheEdgeOfAnOperandFromBecomingNan) {
  Graph graph;
  const auto with_infinities = [&](const Dims& dims) {
    const Value x = dense_input(graph, Element::bfloat16, dims);
    return graph.apply(Function::divide,
                       {x, graph.cast(dense_input(graph, Element::boolean, dims), Element::bfloat16)});
  };
  for (const std::int64_t rows : {9, 20})
    dense_output(graph, graph.matmul(with_infinities({rows, 2}), with_infinities({2, 20}), Element::float32));
  EXPECT_TRUE(matches_oracle(make_case(graph, 1)));
}

TEST(TensorKernel, WaitsBeforeItLoadsARightOperandThatOtherWorkersWrite) {
  Graph graph;
  const auto input = [&](const Dims& dims) { return dense_input(graph, Element::float32, dims); };
  const Value keys = graph.matmul(input({16, 8}), input({8, 64}), Element::float32);
  dense_output(graph, graph.matmul(input({1, 64}), graph.permute(keys, {1, 0}), Element::float32));
  const Case of = make_case(graph, 4, {.grain = 1e-2});
  for (std::uint64_t seed = 0; seed < 4; ++seed) EXPECT_TRUE(matches_oracle(of, seed));
}

TEST(TensorKernel, ReducesWithTeamsOfEverySize) {
  Graph graph;
  for (const Element element : {Element::float32, Element::int64}) {
    for (const std::int64_t depth : {2, 11, 17, 40, 100, 255, 257, 1000, 4100}) {
      const Value x = dense_input(graph, element, {5, depth});
      dense_output(graph, graph.apply(Function::subtract,
                                      {x, graph.reshape(graph.reduce(Function::add, x, {1}), {5, 1})}));
      dense_output(graph, graph.reduce(Function::add, dense_input(graph, element, {depth, 37}), {0}));
    }
  }
  const Case of = make_case(graph, 2, {}, kSizesVary);
  std::set<std::pair<int, int>> teams;
  for (const Method& method : choose_methods(of.plan, of.settings))
    teams.emplace(method.team_bits, method.team_shift);
  for (int bits = 0; bits <= device::kTaskBits; ++bits) EXPECT_THAT(teams, Contains(std::pair(bits, 0)));
  for (int bits = 0; bits <= 4; ++bits)
    EXPECT_THAT(teams, Contains(std::pair(bits, device::kTaskBits - bits)));
  EXPECT_TRUE(matches_oracle(of));
}

TEST(TensorKernel, ComputesIndicesThatNeedMoreThan32Bits) {
  Graph graph;
  const auto number = [&](std::int64_t value) { return graph.constant(value, {Element::int64, {}}); };
  const Value large = graph.apply(Function::multiply, {graph.iota(300), number(1'000'000'007)});
  dense_output(graph,
               graph.apply(Function::subtract, {large, number(std::numeric_limits<std::int64_t>::min())}));
  expect_all_match({make_case(graph, 2), make_case(graph, 2, {}, kSizesVary)});
}

TEST(TensorKernel, SharesOneCodeAmongTheStepsOfAnUnrolledLoop) {
  const auto recurrence = [](std::int64_t steps) {
    Graph graph;
    const Value inputs = dense_input(graph, Element::float32, {40, 3});
    const Value weights = dense_input(graph, Element::float32, {3, 3});
    Value state = dense_input(graph, Element::float32, {1, 3});
    for (std::int64_t step = 0; step < steps; ++step) {
      const Value sum = graph.apply(
          Function::add, {graph.matmul(state, weights, Element::float32), graph.slice(inputs, 0, step, 1)});
      const Value limit = graph.constant(static_cast<float>(step + 2), {Element::float32, {}});
      state = graph.apply(Function::remainder, {sum, limit});
    }
    dense_output(graph, state);
    return make_case(graph, 1);
  };
  const Case of = recurrence(40);
  EXPECT_EQ(of.plan.program.bodies.size(), 40);
  EXPECT_EQ(write_kernel(of.plan, {}).source, write_kernel(recurrence(20).plan, {}).source);
  EXPECT_TRUE(matches_oracle(of));
}

// A record is then longer than the courier's warp, in each of its parts.
TEST(TensorKernel, RunsATaskOfManyOperandsWaitsAndSignals) {
  constexpr int kParts = 70;
  Graph graph;
  const Value first = graph.matmul(dense_input(graph, Element::float32, {1, 4}),
                                   dense_input(graph, Element::float32, {4, 2}), Element::float32);
  Value sum = first;
  for (int i = 0; i < kParts; ++i) {
    const Value other = graph.matmul(dense_input(graph, Element::float32, {2, 2}),
                                     dense_input(graph, Element::float32, {2, 2}), Element::float32);
    dense_output(graph, other);
    sum = graph.apply(Function::add, {sum, graph.matmul(first, other, Element::float32)});
  }
  dense_output(graph, sum);
  const Case of = make_case(graph, 4);
  EXPECT_GT(write_kernel(of.plan, of.settings).record_bytes, device::kLanes * device::kPieceBytes);
  EXPECT_TRUE(matches_oracle(of));
}

}  // namespace
}  // namespace onekernel::tensor
