// SpecInfer's multi-step speculative sampling, for children that were drawn without replacement. The host and
// the device both compile this file.
#pragma once

#include "runtime/proposal.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

// In the order in which they were drawn. Here no array has a varying index, so a GPU keeps them in registers.
struct Children {
  int count = 0;
  int tokens[kMaxBranches] = {};
  int draft_row = 0;  // whose logits they came from

  ONEKERNEL_SHARED static Children of(const Forest& forest, int node) {
    Children children;
    children.draft_row = forest.nodes[node].row;
    forest.for_children(node, [&](int child) {
      for (int i = 0; i < kMaxBranches; ++i)
        children.tokens[i] = i == children.count ? forest.nodes[child].token : children.tokens[i];
      ++children.count;
    });
    return children;
  }
};

// A token's weights in the target's distribution and the draft's, or their totals.
struct WeightPair {
  float p;
  float q;
};

// Each child in turn is accepted with the chance p / q. If it is not, p loses what q had, and q loses the
// child. What is left of p in the end is drawn from. So the token has p's distribution, whatever q is.
//
// The vocabulary has `totals`, and at(id). Its sum(f) adds f(id, weights) over all ids, and its best(f) gives
// the id of the largest.
template <class Vocabulary>
ONEKERNEL_SHARED int sample_multi_step(const Vocabulary& vocabulary, const Children& children,
                                       const Noise& tests, const Noise& draw) {
  // What is left of q is a difference, which below this share would be mostly rounding.
  constexpr float kLeastLeft = 1e-3F;
  // Each level's p is max(last p * keep - q * take, 0). One that is not reached changes nothing.
  float keep[kMaxBranches];
  float take[kMaxBranches];
  for (int i = 0; i < kMaxBranches; ++i) keep[i] = 1, take[i] = 0;
  const auto left_of = [&](int id, WeightPair weights) {
    for (int i = 0; i < kMaxBranches; ++i) {
      weights.p = fmaxf(weights.p * keep[i] - weights.q * take[i], 0);
      weights.q = children.tokens[i] == id ? 0 : weights.q;
    }
    return weights.p;
  };
  WeightPair totals = vocabulary.totals;
  for (int tried = 0; tried < children.count && totals.q > kLeastLeft * vocabulary.totals.q; ++tried) {
    int child = 0;
    for (int i = 0; i < kMaxBranches; ++i) child = i == tried ? children.tokens[i] : child;
    const WeightPair own = vocabulary.at(child);
    if (tests.uniform(tried) * own.q / totals.q < left_of(child, own) / totals.p) return child;
    for (int i = 0; i < kMaxBranches; ++i) {
      keep[i] = i == tried ? 1 / totals.p : keep[i];
      take[i] = i == tried ? 1 / totals.q : take[i];
    }
    totals = {vocabulary.sum(left_of), totals.q - own.q};
    if (totals.p > 0) continue;
    // The two were equal, but for rounding.
    for (int i = 0; i < kMaxBranches; ++i) take[i] = i == tried ? 0 : take[i];
    break;
  }
  return vocabulary.best([&](int id, WeightPair weights) {
    const float weight = left_of(id, weights);
    return weight > 0 ? logf(weight) + draw(id) : Proposer::kNever;
  });
}

// For those tests, at a row of the target's step.
ONEKERNEL_SHARED inline Noise test_noise(const Step& step, int row, unsigned long long seed) {
  return {mixed(Proposer::seed_of_path(step, row, seed)), step.position[row] + 1};
}

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
