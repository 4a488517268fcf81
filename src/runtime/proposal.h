// How a draft's logits become children. The host and the device both compile this file.
#pragma once

#include "runtime/forest.h"
#include "runtime/sampling.h"

namespace onekernel {

// The children are the tokens with the largest keys. By default, a key has the noise that the target will
// add at that position, so that the two agree as often as they can. For multi-step sampling it has noise of
// its own, which draws the children from the draft's distribution without replacement.
class Proposer {
 public:
  // For a row of a draft's step. `history` is the sequence's.
  ONEKERNEL_SHARED Proposer(const TreeRules& rules, const Step& step, int row, const Sampling& sampling,
                            const History* history)
      : sampling_(sampling),
        history_(history),
        draws_(rules.is_multi_step && sampling.temperature > 0),
        noise_(draws_ ? seed_of_path(step, row, sampling.seed) : sampling.seed,
               step.position[row] + 1 + rules.shift_of(step.model - 1)) {}

  // The logarithm of a token's weight in the draft's distribution, which knows no filters.
  ONEKERNEL_SHARED static float scaled(float logit, int id, const Sampling& sampling,
                                       const History* history) {
    if (sampling.adjusts()) logit = adjusted(logit, history[id], sampling);
    if (sampling.temperature > 0) logit /= sampling.temperature;
    return logit > kNever ? logit : kNever;  // NaN too
  }

  struct Value {
    float key;
    float weight;  // as a logarithm, in the softmax that gives the chances
  };
  static constexpr float kNever = -1e38F;

  // Whether a key is just the logit.
  [[nodiscard]] ONEKERNEL_SHARED bool is_plain() const {
    return !sampling_.adjusts() && !(sampling_.temperature > 0);
  }
  ONEKERNEL_SHARED static Value plain(float logit) {
    const float key = logit > kNever ? logit : kNever;
    return {key, kSharpness * key};
  }

  ONEKERNEL_SHARED Value operator()(float logit, int id) const {
    logit = scaled(logit, id, sampling_, history_);
    const float key = sampling_.temperature > 0 ? logit + noise_(id) : logit;
    return {key, draws_ ? logit : kSharpness * key};
  }

  // The child with a key and a rank, in a row whose weights have this `top`, and this `total` relative to it.
  // Whether a drawn child stays in the tree must not depend on which token it is.
  [[nodiscard]] ONEKERNEL_SHARED Offer offer(int id, float key, int rank, float top, float total) const {
    float chance = draws_ ? 1 / total : expf(kSharpness * key - top) / total;
    for (int i = 0; draws_ && i < rank; ++i) chance *= 1 - 0.9F / total;
    return {id, key > kNever && chance > 0 && chance <= 1 ? chance : 0};
  }

  // Numbers that no other node has, in this round or another.
  ONEKERNEL_SHARED static unsigned long long seed_of_path(const Step& step, int row,
                                                          unsigned long long seed) {
    seed = mixed(~seed);
    step.for_path(row, [&](int other) { seed = mixed(seed + kGolden * (step.id[other] + 1U)); });
    return seed;
  }

 private:
  // The target takes its largest key, and not a sample, so a draft is right more often than it thinks.
  static constexpr float kSharpness = 1.5F;

  Sampling sampling_;
  const History* history_;
  bool draws_;
  Noise noise_;
};

}  // namespace onekernel
