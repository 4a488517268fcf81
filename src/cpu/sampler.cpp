#include "cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "base/util.h"

namespace onekernel::cpu {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

// The least logit that the filters keep.
float floor_of(const std::vector<float>& logits, float top, const Sampling& sampling) {
  std::vector<float> kept = logits;
  float floor = std::numeric_limits<float>::lowest();
  if (sampling.top_k > 0 && sampling.top_k < count_of(kept)) {
    std::ranges::nth_element(kept, kept.begin() + sampling.top_k - 1, std::greater{});
    floor = std::max(floor, kept[sampling.top_k - 1]);
  }
  if (sampling.top_p < 1) {
    std::erase_if(kept, [&](float logit) { return logit < floor; });
    double total = 0;
    for (const float logit : kept) total += std::exp(logit - top);
    // Tokens below this hold less than 1 - top_p between them, so most of a vocabulary need not be sorted.
    const double slight = top + std::log((1 - double{sampling.top_p}) * total / count_of(kept));
    std::erase_if(kept, [&](float logit) { return logit < slight && logit < top; });
    std::ranges::sort(kept, std::greater{});
    double above = 0;
    for (const float logit : kept) {
      floor = logit;
      above += std::exp(logit - top);
      if (above >= sampling.top_p * total) break;
    }
  }
  return std::max(floor, top + std::log(sampling.min_p));
}

class Vocabulary {
 public:
  Vocabulary(std::span<const float> target, float floor, std::span<const float> draft) {
    const WeightPair tops{std::ranges::max(target), std::ranges::max(draft)};
    for (int id = 0; id < count_of(target); ++id)
      weights_.push_back(
          {target[id] < floor ? 0 : std::exp(target[id] - tops.p), std::exp(draft[id] - tops.q)});
    totals = {sum([](int, WeightPair own) { return own.p; }), sum([](int, WeightPair own) { return own.q; })};
  }

  [[nodiscard]] WeightPair at(int id) const { return weights_[id]; }
  template <class Term>
  [[nodiscard]] float sum(Term term) const {
    double total = 0;
    for (int id = 0; id < count_of(weights_); ++id) total += term(id, at(id));
    return static_cast<float>(total);
  }
  template <class Key>
  [[nodiscard]] int best(Key key) const {
    std::pair record{kNever, 0};
    for (int id = 0; id < count_of(weights_); ++id) record = std::max(record, {key(id, at(id)), -id});
    return -record.second;
  }

  WeightPair totals{};

 private:
  std::vector<WeightPair> weights_;
};

}  // namespace

int sample(std::span<const float> logits, const Sampling& sampling, int position, const History* history,
           const unsigned* mask, const std::optional<Drawn>& drawn) {
  std::vector<float> scaled(logits.begin(), logits.end());
  for (int id = 0; id < count_of(scaled); ++id) {
    if (std::isnan(scaled[id])) return kNotFinite;
    if (sampling.adjusts()) scaled[id] = adjusted(scaled[id], history[id], sampling);
    if (sampling.temperature > 0) scaled[id] /= sampling.temperature;
    if (mask != nullptr && (mask[id / 32] >> id % 32 & 1) == 0) scaled[id] = kNever;
  }
  const auto top = std::ranges::max_element(scaled);
  if (!std::isfinite(*top)) return kNotFinite;
  auto best = static_cast<int>(top - scaled.begin());
  if (sampling.temperature == 0) return best;

  const float floor = floor_of(scaled, *top, sampling);
  const Noise noise(sampling.seed, position);
  if (drawn)
    return sample_multi_step(Vocabulary(scaled, floor, drawn->logits), drawn->children, drawn->tests, noise);
  float record = kNever;
  for (int id = 0; id < count_of(scaled); ++id) {
    if (scaled[id] < floor) continue;
    if (const float sum = scaled[id] + noise(id); sum > record) {
      record = sum;
      best = id;
    }
  }
  return best;
}

Offers propose(std::span<const float> logits, const Proposer& proposer) {
  std::vector<Proposer::Value> values;
  values.reserve(logits.size());
  for (int id = 0; id < count_of(logits); ++id) values.push_back(proposer(logits[id], id));
  const float top = std::ranges::max(values, {}, &Proposer::Value::weight).weight;
  double total = 0;
  for (const Proposer::Value& value : values) total += std::exp(value.weight - top);
  Offers offers{};
  for (int rank = 0; rank < kMaxBranches; ++rank) {
    const auto best = std::ranges::max_element(values, {}, &Proposer::Value::key);
    offers.at(rank) = proposer.offer(static_cast<int>(best - values.begin()),
                                     std::exchange(best->key, kNever), rank, top, static_cast<float>(total));
  }
  return offers;
}

Scores score(std::span<const float> logits, int token, int count) {
  const double top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  const auto logprob = [&](int id) { return static_cast<float>(logits[id] - top - std::log(total)); };
  Scores scores{.of_token = logprob(token),
                .count = std::isfinite(total) ? std::min(count, count_of(logits)) : 0};
  if (scores.count == 0) return scores;

  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::partial_sort(ids, ids.begin() + scores.count, [&](int a, int b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  for (int i = 0; i < scores.count; ++i) scores.likeliest[i] = {ids[i], logprob(ids[i])};
  return scores;
}

}  // namespace onekernel::cpu
