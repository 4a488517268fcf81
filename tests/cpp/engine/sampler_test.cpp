#include "engine/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace onekernel {
namespace {

using Shares = std::vector<double>;

std::vector<float> logits_of(const Shares& probabilities) {
  std::vector<float> logits;
  for (const double p : probabilities) logits.push_back(static_cast<float>(std::log(p) + 30));
  return logits;
}

// Sweeps [0, 1) evenly, so each token's share is exact to within a point or two.
void expect_shares(const Shares& model, const SamplingParams& params, const Shares& weights) {
  constexpr int kPoints = 2000;
  Shares counts(model.size());
  for (int i = 0; i < kPoints; ++i)
    ++counts[sample(logits_of(model), params, static_cast<double>(i) / kPoints)];
  double total = 0;
  for (const double weight : weights) total += weight;
  for (std::size_t id = 0; id < model.size(); ++id)
    EXPECT_NEAR(counts[id], weights[id] / total * kPoints, weights[id] > 0 ? 2 : 0) << "token " << id;
}

Shares model() { return {0.1, 0.4, 0.05, 0.3, 0.15}; }

TEST(Sampler, FollowsTheSoftmax) { expect_shares(model(), {}, model()); }
TEST(Sampler, HalfTheTemperatureSquaresTheOdds) {
  expect_shares(model(), {.temperature = 0.5}, {4, 64, 1, 36, 9});
}
TEST(Sampler, TopKKeepsTheLikeliest) { expect_shares(model(), {.top_k = 3}, {0, 40, 0, 30, 15}); }
TEST(Sampler, TopKBeyondTheVocabularyKeepsAll) { expect_shares(model(), {.top_k = 99}, model()); }
TEST(Sampler, TopKPrefersTheLowerIdOfEquals) {
  expect_shares({0.2, 0.2, 0.4, 0.2}, {.top_k = 2}, {1, 0, 2, 0});
}
TEST(Sampler, TopPKeepsTheTokenThatCrossesIt) { expect_shares(model(), {.top_p = 0.72}, {0, 40, 0, 30, 15}); }
TEST(Sampler, TopPKeepsAtLeastOneToken) {
  expect_shares({0.25, 0.25, 0.25, 0.25}, {.top_p = 1e-300}, {1, 0, 0, 0});
}
TEST(Sampler, TopPCountsWithinTopK) { expect_shares(model(), {.top_k = 3, .top_p = 0.8}, {0, 4, 0, 3, 0}); }
TEST(Sampler, MinPIsRelativeToTheLikeliest) { expect_shares(model(), {.min_p = 0.3}, {0, 40, 0, 30, 15}); }
TEST(Sampler, AnImpossibleTokenIsNeverChosen) { expect_shares({0, 0.5, 0.5, 0}, {}, {0, 1, 1, 0}); }

TEST(Sampler, LogitsThatAreNotFiniteAreAnError) {
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()})
    EXPECT_THROW(sample(std::vector<float>{1, bad, 0}, {}, 0.5), Error);
}

TEST(Sampler, LogprobsHoldTheChosenTokenBesideTheLikeliest) {
  const Logprobs logprobs = top_logprobs(logits_of(model()), 2, 2);
  ASSERT_EQ(logprobs.size(), 3U);
  for (const int id : {1, 2, 3}) EXPECT_NEAR(logprobs.at(id), std::log(model()[id]), 1e-5);
}

TEST(RandomNumbers, NeighbouringSeedsAndPositionsAreIndependentAndUniform) {
  constexpr int kSide = 8;
  constexpr int kPairs = 64'000;
  for (const int seed_step : {0, 1}) {
    std::vector<double> cells(std::size_t{kSide} * kSide);
    for (int i = 0; i < kPairs; ++i) {
      const int seed = i / 100 * 2;
      const int position = i % 100 * 2;
      const auto x = static_cast<std::size_t>(random_number(seed, position) * kSide);
      const auto y =
          static_cast<std::size_t>(random_number(seed + seed_step, position + 1 - 2 * seed_step) * kSide);
      ++cells.at(x * kSide + y);
    }
    constexpr double kExpected = double{kPairs} / (kSide * kSide);
    double chi_squared = 0;
    for (const double count : cells) chi_squared += (count - kExpected) * (count - kExpected) / kExpected;
    EXPECT_LT(chi_squared, 103.4);  // the 99.9th percentile at 63 degrees of freedom
  }
}

}  // namespace
}  // namespace onekernel
