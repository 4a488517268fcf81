// One node of multi-step sampling, against exact probabilities.
#include <array>

#include "backend/logits.h"
#include "cpu/sampler.h"

namespace onekernel::testing {
namespace {

constexpr std::array kTarget{1.F, 0.F, 0.5F, -1.F, 1.5F};
constexpr std::array kDraft{1.5F, 1.F, -1.F, 0.5F, 0.F};
constexpr Sampling kWarm{.temperature = 1};

// `children_of(seed)` gives two, which are tested against the draft's softmax.
std::vector<int> counts_with(const auto& children_of) {
  std::vector<int> counts(kTarget.size());
  for (unsigned seed = 0; seed < 20'000; ++seed) {
    const cpu::Drawn drawn{children_of(seed), {kDraft.begin(), kDraft.end()}, test_noise({}, 0, seed)};
    ++counts.at(cpu::sample(kTarget, {.seed = seed, .temperature = 1}, 1, nullptr, nullptr, drawn));
  }
  return counts;
}

TEST(MultiStep, IsExactForChildrenThatWereDrawnFromTheDraft) {
  const auto drawn = [](unsigned seed) {
    const Sampling sampling{.seed = seed, .temperature = 1};
    const cpu::Offers offers =
        cpu::propose(kDraft, Proposer({.is_multi_step = true}, {{.model = 1}}, 0, sampling, nullptr));
    return Children{2, {offers[0].token, offers[1].token}};
  };
  EXPECT_TRUE(follows(counts_with(drawn), exact_probabilities(kTarget, kWarm)));
}

TEST(MultiStep, TheSameTestCatchesChildrenThatWereChosenAsTheLikeliest) {
  const auto likeliest = [](unsigned /*seed*/) { return Children{2, {0, 1}}; };
  EXPECT_FALSE(follows(counts_with(likeliest), exact_probabilities(kTarget, kWarm)));
}

}  // namespace
}  // namespace onekernel::testing
