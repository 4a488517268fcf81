// The arithmetic of sampling that both back ends share. The host and the device both compile this file.
//
// Each token that the filters keep gets Gumbel noise on its logit, and the largest sum wins. That draws from
// their softmax, needs no running total, and gives a token the same luck whatever the others' logits are.
#pragma once

#include "runtime/step.h"

#ifndef __CUDACC__
#include <cmath>
#endif

namespace onekernel {

// SplitMix64's output function, and the step between its states.
ONEKERNEL_SHARED inline unsigned long long mixed(unsigned long long x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
  return x ^ x >> 31;
}
constexpr unsigned long long kGolden = 0x9E3779B97F4A7C15ULL;

// The noise for the token that a sequence chooses for one position.
class Noise {
 public:
  ONEKERNEL_SHARED Noise(unsigned long long seed, int position)
      : key_(mixed(mixed(seed + kGolden) + static_cast<unsigned>(position) * kGolden)) {}

  // Between 0 and 1.
  [[nodiscard]] ONEKERNEL_SHARED float uniform(int id) const {
    const auto bits = static_cast<unsigned>(mixed(key_ + static_cast<unsigned>(id) * kGolden) >> 32);
    return fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
  }

  // The winners come from numbers near 0, where a float is finest.
  ONEKERNEL_SHARED float operator()(int id) const {
    const float u = uniform(id);
    // -log(1 - u), by its series where the difference would lose u's last digits.
    const float series = u * (1 + u * (0.5F + u * (1.F / 3 + u * 0.25F)));
    const float direct = -quick_log(1 - u);
    return -quick_log(u < 0x1p-5F ? series : direct);
  }

 private:
  ONEKERNEL_SHARED static float quick_log(float x) {
#ifdef __CUDACC__
    return __logf(x);
#else
    return logf(x);
#endif
  }

  unsigned long long key_;
};

// What a sequence has to do with one token id. All zeros is nothing.
struct alignas(8) History {
  static constexpr unsigned kInPrompt = 1U << 31;

  unsigned uses;  // how often it was chosen, and kInPrompt
  float bias;
};

// In vLLM's order: the bias, the repetition penalty, then the other two.
ONEKERNEL_SHARED inline float adjusted(float logit, History history, const Sampling& sampling) {
  logit += history.bias;
  if (history.uses == 0) return logit;
  logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
  const unsigned chosen = history.uses & ~History::kInPrompt;
  return chosen == 0
             ? logit
             : logit - sampling.frequency_penalty * static_cast<float>(chosen) - sampling.presence_penalty;
}

}  // namespace onekernel
