#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace onekernel {
namespace {

// Below this, only logits within rounding of the largest would have a chance.
constexpr double kGreedyTemperature = 1e-5;

// SplitMix64's step and output function.
std::uint64_t mix(std::uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

std::int32_t likeliest(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  if (!std::isfinite(*best) || std::ranges::any_of(logits, [](float x) { return std::isnan(x); }))
    throw Error("the model's logits are not finite: check its weights, or use a dtype with more range");
  return static_cast<std::int32_t>(best - logits.begin());
}

auto by_rank(std::span<const float> logits) {
  return [logits](std::int32_t a, std::int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
}

// The `count` likeliest ids, in no order.
std::vector<std::int32_t> top_ids(std::span<const float> logits, std::int64_t count) {
  std::vector<std::int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (count < std::ssize(ids)) {
    std::ranges::nth_element(ids, ids.begin() + count, by_rank(logits));
    ids.resize(static_cast<std::size_t>(count));
  }
  return ids;
}

double sum(const std::vector<double>& weights) {
  return std::accumulate(weights.begin(), weights.end(), 0.0);
}

// Keeps the fewest likeliest tokens that together have the share `top_p`.
void keep_nucleus(std::span<const float> logits, double top_p, std::vector<double>& weights) {
  const double total = sum(weights);
  // Tokens below this hold less than 1 - top_p between them, so most of a vocabulary need not be sorted.
  const double floor = (1 - top_p) * total / static_cast<double>(weights.size());
  std::vector<std::int32_t> ranked;
  for (std::int32_t id = 0; id < std::ssize(weights); ++id) {
    if (weights[id] >= floor) {
      ranked.push_back(id);
    } else {
      weights[id] = 0;
    }
  }
  std::ranges::sort(ranked, by_rank(logits));
  double kept = 0;
  for (const std::int32_t id : ranked) {
    if (kept >= top_p * total) weights[id] = 0;
    kept += weights[id];
  }
}

}  // namespace

bool is_greedy(const SamplingParams& params) {
  return params.temperature < kGreedyTemperature || params.top_k == 1;
}

double random_number(std::uint64_t seed, std::int64_t position) {
  return static_cast<double>(mix(mix(seed) + static_cast<std::uint64_t>(position)) >> 11) * 0x1p-53;
}

std::int32_t sample(std::span<const float> logits, const SamplingParams& params, double random) {
  const std::int32_t best = likeliest(logits);
  if (is_greedy(params)) return best;

  // Relative to the likeliest token, whose weight is 1 and which every filter keeps.
  std::vector<double> weights(logits.size());
  for (const std::int32_t id : top_ids(logits, params.top_k > 0 ? params.top_k : std::ssize(logits)))
    weights[id] = std::exp((double{logits[id]} - logits[best]) / params.temperature);
  if (params.top_p < 1) keep_nucleus(logits, params.top_p, weights);
  std::ranges::replace_if(weights, [&](double weight) { return weight < params.min_p; }, 0.0);

  const double point = random * sum(weights);
  double below = 0;
  for (std::int32_t id = 0; id < std::ssize(weights); ++id) {
    below += weights[id];
    if (below > point) return id;
  }
  return best;  // the product was rounded up to the total
}

Logprobs top_logprobs(std::span<const float> logits, std::int32_t chosen, int count) {
  const double largest = logits[likeliest(logits)];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  std::vector<std::int32_t> ids = top_ids(logits, count);
  ids.push_back(chosen);
  Logprobs logprobs;
  for (const std::int32_t id : ids) logprobs[id] = static_cast<float>(logits[id] - largest - std::log(total));
  return logprobs;
}

}  // namespace onekernel
