// The second half of sampling: one worker chooses a row's token, and scores it.
#pragma once

#include "device/multi_step.cuh"

namespace onekernel::device {

template <class Kernel>
class RowSampler {
  using Search = LogitSearch<logit_parts(Kernel::kVocabulary)>;

 public:
  __device__ RowSampler(const Arguments& arguments, const Thread& thread, int row)
      : arguments_(arguments),
        thread_(thread),
        row_(row),
        seat_(control().step.seat[row]),
        position_(control().step.position[row]),
        sampling_(arguments.sequences[seat_].sampling) {}

  __device__ __forceinline__ void run() const {
    const bool is_given = control().step.purpose[row_] == Purpose::score;
    const int token =
        is_given ? static_cast<int>(load_system(arguments_.mail.tokens_of(seat_) + position_ + 1)) : choose();
    if (thread_.index == 0) {
      arguments_.samples[row_] = token;
      // In a tree, the conductor counts those that are accepted.
      if (!is_given && token >= 0 && sampling_.adjusts() && !is_in_tree())
        ++arguments_.histories[1LL * seat_ * Kernel::kVocabulary + token].uses;
    }
    const int count = is_given ? sampling_.prompt_logprobs : sampling_.logprobs;
    if (token >= 0 && count != kNoLogprobs) score(token, min(count, Kernel::kVocabulary));
  }

 private:
  [[nodiscard]] __device__ bool is_in_tree() const {
    return Kernel::kHasTrees && control().step.path[row_] != 0;
  }

  // Top-p needs no sorting. If the best draw has too much weight above it, so has every token up to it, and
  // the best of the others is tried. On average that takes 1 + ln(1 / top_p) tries at most.
  [[nodiscard]] __device__ __forceinline__ int choose() const {
    const Search search(thread_, LogitRow::of<Kernel>(arguments_, row_, LogitRow::kScaled));
    if (sampling_.masked != 0 && search.lacks_mask()) return kMaskMissing;
    if (!search.is_finite()) return kNotFinite;
    const bool draws = sampling_.temperature > 0;
    const bool has_top_p = draws && sampling_.top_p < 1;
    const bool has_top_k = draws && sampling_.top_k > 0 && sampling_.top_k < Kernel::kVocabulary;
    const float least = draws ? search.top + logf(sampling_.min_p) : minus_infinity();
    const Noise noise(sampling_.seed, position_ + 1);
    if constexpr (Kernel::kIsMultiStep) {
      const Children children =
          draws && is_in_tree() ? Children::of(arguments_.trees.round->forest, row_) : Children{};
      if (children.count > 0)
        return min(sample_multi_step(WeightRows<Kernel>(arguments_, thread_, row_, search, sampling_),
                                     children, test_noise(control().step, row_, sampling_.seed), noise),
                   Kernel::kVocabulary - 1);
    }
    // The likeliest token alone weighs 1.
    const auto limit_for = [&](float total) { return fmaxf(sampling_.top_p * total, 1); };

    float floor = has_top_k ? search.kth_largest(sampling_.top_k) : minus_infinity();
    // With both filters, the first time round only weighs what top-k keeps.
    float limit = has_top_k && has_top_p ? 0 : limit_for(search.total);
    Draw best;
#pragma unroll 1
    for (;;) {
      if (limit > 0) {
        floor = fmaxf(floor, least);
        best = search.best_from(floor, noise);
        // The second test also ends the loop in a step that runs out on garbage.
        if (!has_top_p || !(best.logit >= floor && best.logit < search.top)) break;
        floor = nextafterf(best.logit, search.top);
      }
      const float weight = search.weight_from(floor, limit);
      if (weight < limit) break;
      if (limit == 0) limit = limit_for(weight);
    }
    return min(max(best.id, 0), Kernel::kVocabulary - 1);
  }

  __device__ __forceinline__ void score(int token, int count) const {
    const LogitRow raw = LogitRow::of<Kernel>(arguments_, row_, LogitRow::kRaw);
    const Search search(thread_, raw);
    const float log_total = logf(search.total);
    const auto logprob = [&](float logit) { return __float_as_int(logit - search.top - log_total); };
    Scores& scores = arguments_.mail.box->scores[(control().first_report + row_) % kReports];
    if (!search.is_finite()) count = 0;
    if (thread_.index == 0) {
      store_system(reinterpret_cast<int*>(&scores.of_token), logprob(raw.values[token]));
      store_system(&scores.count, count);
    }
    if (count > 0)
      search.for_likeliest(count, [&](int index, int id, float logit) {
        store_system(&scores.likeliest[index].id, id);
        store_system(reinterpret_cast<int*>(&scores.likeliest[index].value), logprob(logit));
      });
    // The row's report tells the host that these are there.
    fence_system();
  }

  const Arguments& arguments_;
  const Thread& thread_;
  const int row_;
  const int seat_;
  const int position_;
  const Sampling sampling_;
};

}  // namespace onekernel::device
