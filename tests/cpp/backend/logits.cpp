#include "backend/logits.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/jobs.h"
#include "backend/subjects.h"
#include "base/convert.h"
#include "support/random.h"

namespace onekernel::testing {
namespace {

float logit_of(int row, int id, int ids, Random& random) {
  const float bell = random.uniform(-2, 2) + random.uniform(-2, 2) + random.uniform(-2, 2);
  switch (row) {
    case kSpread:
      return 2 * bell;
    case kFive:
      for (const auto& [place, odds] :
           {std::pair{0, 5.F}, {255, 40.F}, {256, 10.F}, {ids - 90, 30.F}, {ids - 1, 15.F}})
        if (id == place) return std::log(odds);
      return -INFINITY;
    case kTied:
      return id % (ids / 3) == 7   ? 2
             : id % (ids / 6) == 9 ? random.pick({0.F, -0.F})
                                   : random.pick({-9.F, -12.F});
    case kFlat:
      return 3;
    case kLastOnly:
      return id == ids - 1 ? -5 : -INFINITY;
    case kFarBelow:
      return 4 * bell - 1000;
    case kClustered:
      return bell / 2 + (id >= 250 && id < 560 ? 9.F : 0.F);
    case kClose:
    case kClosePairs: {
      // The last byte wraps 9 and 5 numbers below the largest of 601.
      const int steps = (id + 432) / (row == kClose ? 1 : 2);
      return 1024 + static_cast<float>(steps) * 0x1p-13F;
    }
    case kHasNan:
      return id == ids - 2 ? NAN : bell;
    case kHasInfinity:
      return id == 300 ? INFINITY : bell;
    case kAllNan:
      return NAN;
    case kImpossible:
      return -INFINITY;
    default: {
      const int rank = id * 7 / ids;
      // Some are negative, where the repetition penalty multiplies.
      return id % (ids / 7) == 3 ? 1.1F - static_cast<float>(rank) * 0.37F : -30;
    }
  }
}

// From the likeliest down, and of equals the lower id first.
std::vector<int> in_order(std::span<const float> logits) {
  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, [&](int a, int b) { return logits[a] > logits[b]; });
  return ids;
}

double sum_of(const std::vector<double>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), 0.0);
}

}  // namespace

LogitTable::LogitTable(int ids, DType dtype) : ids_(ids) {
  Random random(1);
  for (int row = 0; row < kTableRows; ++row)
    for (int id = 0; id < ids; ++id) numbers_.push_back(round_to(dtype, logit_of(row, id, ids, random)));
}

std::span<const float> LogitTable::row(int position) const {
  return std::span(numbers_).subspan(std::size_t{1} * position * ids_, ids_);
}

void LogitTable::read(const std::string& /*name*/, std::int64_t first, DType dtype,
                      std::span<std::byte> out) const {
  convert(&numbers_[first], DType::float32, out.data(), dtype, std::ssize(out) / size_of(dtype));
}

std::vector<double> exact_probabilities(std::span<const float> logits, const Sampling& sampling) {
  const std::vector<int> ids = in_order(logits);
  std::vector<double> weights(logits.size());
  for (const int id : ids)
    if (sampling.top_k == 0 || sampling.top_k > count_of(ids) ||
        logits[id] >= logits[ids[sampling.top_k - 1]])
      weights[id] = std::exp((double{logits[id]} - logits[ids[0]]) / sampling.temperature);
  const double wanted = sampling.top_p < 1 ? sampling.top_p * sum_of(weights) : INFINITY;
  double kept = 0;
  float least = logits[ids[0]];
  for (const int id : ids) {
    if (kept < wanted) least = logits[id];
    kept += weights[id];
    if (logits[id] < least || weights[id] < sampling.min_p) weights[id] = 0;
  }
  const double total = sum_of(weights);
  for (double& weight : weights) weight /= total;
  return weights;
}

::testing::AssertionResult follows(const std::vector<int>& counts, const std::vector<double>& probabilities) {
  const double draws = std::accumulate(counts.begin(), counts.end(), 0);
  std::vector<int> ids(counts.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, {}, [&](int id) { return probabilities[id]; });
  double statistic = 0;
  int freedom = -1;
  double expected = 0;
  double seen = 0;
  for (const int id : ids) {
    expected += probabilities[id] * draws;
    seen += counts[id];
    if (expected < std::max(5.0, draws / 200) && id != ids.back()) continue;
    statistic += (seen - expected) * (seen - expected) / std::max(expected, 5.0);
    ++freedom;
    expected = seen = 0;
  }
  // Five deviations, by Wilson and Hilferty's approximation.
  const double variance = 2.0 / (9 * std::max(freedom, 1));
  const double limit = std::max(freedom, 1) * std::pow(1 - variance + 5 * std::sqrt(variance), 3);
  if (statistic < limit) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "chi-squared is " << statistic << " with " << freedom << " degrees of freedom";
}

::testing::AssertionResult are_exact(const Scores& scores, std::span<const float> logits, int token,
                                     int count) {
  const std::vector<int> ids = in_order(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - logits[ids[0]]);
  std::vector<Logprob> got = ranked(scores);
  if (count_of(got) != count)
    return ::testing::AssertionFailure() << "there are " << got.size() << " logprobs";
  got.push_back({token, scores.of_token});
  for (int i = 0; i <= count; ++i) {
    const int id = i < count ? ids[i] : token;
    const double expected = double{logits[id]} - logits[ids[0]] - std::log(total);
    const bool is_close = got[i].value == expected || std::abs(got[i].value - expected) < 2e-5;
    if (got[i].id != id || !is_close)
      return ::testing::AssertionFailure() << "logprob " << i << " is " << got[i].value << " for id "
                                           << got[i].id << " instead of " << expected << " for " << id;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace onekernel::testing
