// What a request's updates add up to.
#pragma once

#include "engine/counter.h"
#include "onekernel/queue.h"
#include "support/random.h"

namespace onekernel::test {

struct Result : Completion {
  bool has_ended = false;
  std::optional<std::string> error;

  void add(const Update& update) {
    EXPECT_FALSE(has_ended) << "an update came after the last";
    EXPECT_TRUE(update.prompt_logprobs.empty() || token_ids.empty()) << "the prompt's scores came late";
    const auto append = [](auto& all, const auto& more) { all.insert(all.end(), more.begin(), more.end()); };
    append(token_ids, update.token_ids);
    append(logprobs, update.logprobs);
    append(prompt_logprobs, update.prompt_logprobs);
    has_ended = update.finish_reason.has_value();
    finish_reason = update.finish_reason.value_or(FinishReason::abort);
    error = update.error;
    cached_tokens = update.cached_tokens;
    launches = update.launches;
  }
};

inline void expect_same_bits(const Completion& got, const Completion& want) {
  EXPECT_EQ(got.token_ids, want.token_ids);
  EXPECT_TRUE(got.logprobs == want.logprobs);
  EXPECT_TRUE(got.prompt_logprobs == want.prompt_logprobs);
  EXPECT_EQ(got.finish_reason, want.finish_reason);
}

inline Ids some_ids(int count, std::uint64_t seed) {
  testing::Random random(seed);
  Ids ids(count);
  for (std::int32_t& id : ids) id = random.below(kCounterTokens);
  return ids;
}

inline Ids joined(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Of three kinds in turn, which between them use every parameter.
inline SamplingParams varied(int kind, int tokens) {
  if (kind % 3 == 0) return greedy(tokens);
  SamplingParams params{.max_tokens = tokens, .temperature = 0.9, .top_p = 0.9, .seed = kind, .logprobs = 2};
  params.presence_penalty = 0.5;
  params.frequency_penalty = 0.3;
  params.repetition_penalty = 1.2;
  params.logit_bias = {{3, 1.5}, {9, -100}};
  if (kind % 3 == 2) params.prompt_logprobs = 1;
  return params;
}

}  // namespace onekernel::test
