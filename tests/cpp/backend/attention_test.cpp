// Results against plain sums, over the rounds and strands that a GPU cuts attention into.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "backend/subjects.h"
#include "compiler/compile.h"
#include "cuda/gpu.h"
#include "cuda/source.h"
#include "support/random.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

// On a GPU, with heads of up to 128.
constexpr int kRoundPositions = 256;

TEST_P(OnBackend, AttentionMatchesTheOracleOverSeveralRounds) {
  const Subjects& all = subjects();
  for (const auto& [subject, tokens] : {std::pair{&all.shared_by_three, 530},
                                        {&all.windowed_alone, 570},
                                        {&all.shared_by_ten, 290},
                                        {&all.large_heads, 290},
                                        {&all.several_windows, 290}}) {
    const Trial trial{.seed = 1, .tokens = scaled(tokens, 800)};
    EXPECT_TRUE(matches_oracle(subject->graph, plan_of(*subject, trial.pages()), maker(), trial));
  }
}

TEST(Attention, SharesItsCodeBetweenWindows) {
  const std::string source =
      cuda::generate_source(compile(subjects().several_windows.graph, gpu_target(), 1));
  EXPECT_EQ(source.find("= Attention<"), source.rfind("= Attention<"));
  EXPECT_THAT(source, ::testing::HasSubstr("set_window("));
}

TEST_P(OnBackend, ADecoderMatchesTheOracleWithPolledAndCountedHandOffs) {
  for (const Subject* subject : {&subjects().decoder, &subjects().counted_decoder}) {
    const Trial trial{.seed = 2, .tokens = scaled(40, 600)};
    EXPECT_TRUE(matches_oracle(subject->graph, plan_of(*subject, trial.pages()), maker(), trial));
  }
}

// The last token's result.
std::vector<double> plain_attention(const AttentionShape& shape, const WeightSource& weights,
                                    const std::vector<int>& ids) {
  const auto table = [&](const char* name, int heads) {
    std::vector<float> numbers(std::size_t{kAttentionIds} * heads * shape.size);
    weights.read(name, 0, DType::float32, std::as_writable_bytes(std::span(numbers)));
    return [=](int id, int head, int i) -> double { return numbers[(id * heads + head) * shape.size + i]; };
  };
  const auto q = table("q", shape.heads);
  const auto k = table("k", shape.kv_heads);
  const auto v = table("v", shape.kv_heads);
  const int seen = shape.window == 0 ? count_of(ids) : std::min(shape.window, count_of(ids));
  std::vector<double> result;
  for (int head = 0; head < shape.heads; ++head) {
    const int kv_head = head / (shape.heads / shape.kv_heads);
    std::vector<double> sums(shape.size);
    double total = 0;
    for (const int id : std::span(ids).last(seen)) {
      double score = 0;
      for (int i = 0; i < shape.size; ++i) score += q(ids.back(), head, i) * k(id, kv_head, i);
      const double weight = std::exp(kAttentionScale * score);
      total += weight;
      for (int i = 0; i < shape.size; ++i) sums[i] += weight * v(id, kv_head, i);
    }
    for (const double sum : sums) result.push_back(sum / total);
  }
  return result;
}

// Keys and values depend on the id alone, so one page can fill a whole round, and no long prompt has to run.
TEST_P(OnBackend, AttentionMatchesAPlainSumAndKeepsItsBitsWhereTheStrandsGoRound) {
  constexpr int kRounds = 66;
  constexpr int kOwnPages = 2;
  for (const auto& [subject, shape] : {std::pair{&subjects().shared_by_three, kSharedByThree},
                                       {&subjects().windowed_alone, kWindowedAlone}}) {
    const SeededWeights weights(subject->graph, 3);
    const auto plan = std::make_shared<const Plan>(plan_of(*subject, kRounds + kOwnPages));
    const auto backend = maker({.positions = (kRounds + 1) * kRoundPositions})(plan, weights);
    const auto rows = [&](int count) { return backend->read(plan->program.outputs.at("out"), {0, count}); };
    // Two ids in a round, so that each round has a mean of its own.
    const auto id_at = [](int position) { return position / kRoundPositions * 2 + position % 2; };
    std::vector<int> ids(kPagePositions);
    for (int page = 0; page < kRounds; ++page) {
      for (int i = 0; i < kPagePositions; ++i) ids[i] = id_at(page * kRoundPositions + i);
      backend->run({.request = {ids.data(), kPagePositions, 0, kMaxWidth, 0, &page}});
    }

    // There are 32 strands. Each step begins in one round and ends in the next.
    for (const int round : {9, 31, 32, 33, 64, 65}) {
      const int cached = round * kRoundPositions - kPagePositions;
      constexpr int kLead = 11;
      std::vector<int> pages;
      ids.clear();
      for (int position = 0; position < cached; ++position) ids.push_back(id_at(position));
      for (int position = 0; position < cached; position += kPagePositions)
        pages.push_back(position / kRoundPositions);
      pages.insert(pages.end(), {kRounds, kRounds + 1});
      for (int i = 0; i < kLead + kMaxWidth; ++i) ids.push_back(500 + round + i);
      const auto run = [&](int first, int count) {
        backend->run({.request = {&ids[cached + first], count, cached + first, count, 0, pages.data()}});
        return rows(count);
      };
      run(0, kLead);
      const std::vector<float> together = run(kLead, kMaxWidth);
      const int columns = shape.heads * shape.size;
      for (const int row : {0, 4, 5, 15}) {
        const std::vector<float> alone = run(kLead + row, 1);
        EXPECT_TRUE(
            std::ranges::equal(alone, std::span(together).subspan(std::size_t{1} * row * columns, columns)))
            << "round " << round << ", row " << row;
        const std::vector<double> expected =
            plain_attention(shape, weights, {ids.begin(), ids.begin() + cached + kLead + row + 1});
        // Values are at most 2. The weights are rounded to float16 once, and so is the result.
        for (int i = 0; i < columns; ++i)
          ASSERT_NEAR(alone[i], expected[i], 2 * 0x1p-11) << "round " << round << ", row " << row;
      }
    }
  }
}

}  // namespace
}  // namespace onekernel::testing
