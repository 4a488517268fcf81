// Whole plans on the GPU, against the naive evaluation of their graphs.
#include <bit>
#include <cmath>
#include <future>
#include <numeric>

#include "base/convert.h"
#include "compiler/compile.h"
#include "cuda/gpu.h"
#include "support/decoder.h"
#include "support/random.h"
#include "support/random_graph.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

// Most of a case's time goes into compiling its kernel, so they run side by side.
template <class Check>
void expect_all(int cases, const Check& check) {
  constexpr int kAtOnce = 16;
  for (int first = 0; first < cases; first += kAtOnce) {
    std::vector<std::future<::testing::AssertionResult>> results;
    for (int i = first; i < std::min(first + kAtOnce, cases); ++i)
      results.push_back(std::async(std::launch::async, check, i));
    for (std::size_t i = 0; i < results.size(); ++i)
      EXPECT_NO_THROW(EXPECT_TRUE(results[i].get())) << "case " << first + i;
  }
}

TEST_F(OnGpu, RandomGraphsMatchTheOracleWithAnyWorkersRingAndHandOffs) {
  expect_all(48, [&](std::uint64_t seed) {
    Random random(seed);
    Target smaller = target();
    smaller.workers = std::min(random.pick({1, 3, 14, 132}), target().workers);
    smaller.shared_bytes = std::min(random.pick({72 << 10, 99 << 10, 227 << 10}), target().shared_bytes);
    return matches_oracle(random_graph(seed, {.for_gpu = true, .most_patterns = 7}), smaller, on_gpu(),
                          {seed},
                          {.poll_limit_bytes = random.pick<std::int64_t>({0, 200, 1 << 20, 1 << 20})});
  });
}

TEST_F(OnGpu, DecodersMatchTheOracleAtTheEdgesOfEachTemplate) {
  struct Case {
    DecoderShape shape;
    int tokens = 40;
    int workers = 132;
    Tuning tuning;
  };
  const std::vector<Case> cases = {
      // Attention over several rounds of pages, with windows that end inside a page and a round.
      {.shape = {.head_norm = true}, .tokens = 600},
      {.shape = {.window = 19, .dtype = DType::float16}, .tokens = 600},
      {.shape = {.layers = 1, .heads = 2, .kv_heads = 1, .head_size = 256, .window = 150}, .tokens = 300},
      // Inputs of several batches, with a short last chunk, and sums of several groups.
      {.shape = {.layers = 1, .intermediate = 17'004}, .tokens = 20},
      {.shape = {.layers = 1, .hidden = 2'090, .dtype = DType::float16}, .tokens = 20, .workers = 5},
      // Several heads in a task; counters alone; more parts than the argmax merges at once.
      {.shape = {.tied = false}, .workers = 2},
      {.tuning = {.poll_limit_bytes = 0, .queue_depth = 1}},
      {.shape = {.layers = 1, .hidden = 8, .vocabulary = 270'001}, .tokens = 18},
  };
  expect_all(static_cast<int>(cases.size()), [&](std::uint64_t i) {
    Target smaller = target();
    smaller.workers = std::min(cases[i].workers, target().workers);
    return matches_oracle(decoder_graph(cases[i].shape), smaller, on_gpu(), {i, cases[i].tokens},
                          cases[i].tuning);
  });
}

// The naive evaluation is quadratic in the length, so this works out the last token's result by itself.
TEST_F(OnGpu, AttentionMatchesAPlainSumAtSeventyThousandPositions) {
  constexpr int kPositions = 70'003;
  constexpr int kSize = 32;
  constexpr DType kDType = DType::float16;
  std::vector<float> rates(kSize);
  for (int i = 0; i < kSize; ++i) rates[i] = std::pow(0.7F, static_cast<float>(i));
  Graph graph;
  const Value angles = graph.reshape(
      graph.apply(Math::multiply, graph.input(TokenField::position), graph.constant(rates)), {1, kSize});
  const Value keys = graph.cast(graph.apply(Math::cos, angles), kDType);
  graph.output("out", graph.attention(keys, keys, graph.cast(graph.apply(Math::sin, angles), kDType), 0.25F));

  std::vector<int> pages(kPositions / kPagePositions + 1);
  std::iota(pages.begin(), pages.end(), 0);
  Random(1).shuffle(pages);
  const std::vector<int> ids(kPositions);
  const auto plan = std::make_shared<const Plan>(compile(graph, target(), std::ssize(pages)));
  const auto backend = on_gpu()(plan, SeededWeights(graph, 0));
  backend->run({.request = {ids.data(), kPositions, 0, kMaxWidth, 0, pages.data()}});
  constexpr int kRow = (kPositions - 1) % kMaxWidth;
  const std::vector<float> got = backend->read(plan->program.outputs.at("out"), {kRow, kRow + 1});

  const auto angle = [&](int position, int i) { return static_cast<float>(position) * rates[i]; };
  std::vector<double> sums(kSize);
  double total = 0;
  for (int position = 0; position < kPositions; ++position) {
    double score = 0;
    for (int i = 0; i < kSize; ++i)
      score += double{round_to(kDType, std::cos(angle(position, i)))} *
               round_to(kDType, std::cos(angle(kPositions - 1, i)));
    const double weight = std::exp(0.25 * score);
    total += weight;
    for (int i = 0; i < kSize; ++i) sums[i] += weight * round_to(kDType, std::sin(angle(position, i)));
  }
  // Values are at most 1. The weights are rounded to float16 once, and so is the result.
  for (int i = 0; i < kSize; ++i) EXPECT_NEAR(got[i], sums[i] / total, 2 * 0x1p-11) << i;
}

TEST_F(OnGpu, ANanWithTheBitsOfTheMarkIsHandedOnAsANan) {
  const auto mark = std::bit_cast<float>(0xFFFFFFFFU);
  Graph graph;
  // A concat copies bits, where arithmetic would make the NaN another one by itself.
  const Value marks = graph.concat({graph.constant({mark, mark, mark}), graph.input(TokenField::id)}, 0);
  const Value halves = graph.cast(marks, DType::bfloat16);
  graph.output("marks", marks);
  graph.output("halves", halves);
  graph.output("sum", graph.reduce(Reduction::sum, halves));
  graph.output("choice", graph.argmax(graph.slice(marks, 0, 1, 4)));
  const auto plan = std::make_shared<const Plan>(compile(graph, target(), 1));
  const auto backend = on_gpu({.wait_limit = std::chrono::milliseconds(500)})(plan, SeededWeights(graph, 0));

  const int zero = 0;
  backend->run({.request = {.prompt = &zero, .prompt_length = 1, .prompt_width = 1, .pages = &zero}});
  EXPECT_TRUE(std::isnan(backend->read(plan->program.outputs.at("sum"), {0, 1})[0]));
  EXPECT_EQ(backend->read(plan->program.outputs.at("choice"), {0, 1})[0], 0);
}

}  // namespace
}  // namespace onekernel::testing
