#include "engine/job.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace onekernel {
namespace {

std::uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

Sampling sampling_of(const SamplingParams& params) {
  // Below this, only logits within rounding of the largest would have a chance.
  constexpr double kGreedyTemperature = 1e-5;
  const bool is_greedy = params.temperature < kGreedyTemperature || params.top_k == 1;
  return {.seed = params.seed ? *params.seed : fresh_seed(),
          .temperature = is_greedy ? 0 : static_cast<float>(std::min(params.temperature, 1e30)),
          .top_k = static_cast<int>(std::clamp<std::int64_t>(params.top_k, 0, 1 << 30)),
          .top_p = static_cast<float>(params.top_p),
          .min_p = static_cast<float>(params.min_p),
          .presence_penalty = static_cast<float>(params.presence_penalty),
          .frequency_penalty = static_cast<float>(params.frequency_penalty),
          .repetition_penalty = static_cast<float>(params.repetition_penalty),
          .biases = count_of(params.logit_bias),
          .logprobs = params.logprobs.value_or(kNoLogprobs),
          .prompt_logprobs = params.prompt_logprobs.value_or(kNoLogprobs)};
}

Logprobs logprobs_of(const Scores& scores, int token) {
  Logprobs logprobs{{token, scores.of_token}};
  for (const Logprob& each : std::span(std::data(scores.likeliest), scores.count))
    logprobs[each.id] = each.value;
  return logprobs;
}

}  // namespace

Job make_job(const Limits& limits, std::span<const std::int32_t> prompt, const SamplingParams& params) {
  Job job{.tokens = checked_prompt(limits, prompt, params)};
  job.prompt_length = count_of(job.tokens);
  job.end = job.prompt_length +
            static_cast<int>(std::min(params.max_tokens, limits.max_model_len - job.prompt_length));
  job.short_context = limits.short_context;
  job.stop_ids = stop_ids(limits, params);
  job.sampling = sampling_of(params);
  for (const auto& [id, bias] : params.logit_bias) job.biases.push_back({id, static_cast<float>(bias)});
  return job;
}

PageKey Job::key_of(int page, Prefix parent) const {
  PageKey key{.parent = parent, .is_wide = page * kPagePositions < wide, .is_long = is_long};
  std::copy_n(tokens.begin() + page * kPagePositions, kPagePositions, key.ids.begin());
  return key;
}

bool Job::may_reuse(int page) const {
  // Rows whose logits it needs must run: the last one, and those that score a token that has no score yet.
  const int skippable = is_scoring() ? count_of(prompt_logprobs) : count_of(tokens) - 1;
  return takes_prefix && (page + 1) * kPagePositions <= skippable;
}

Sequence Job::sequence(int cached) const {
  Sequence sequence{.cached = cached,
                    .given = count_of(tokens),
                    .prompt_length = prompt_length,
                    // The last token of the short context still chooses one.
                    .end = is_long ? end : std::min(end, short_context + 1),
                    .wide = wide,
                    // take() catches any stop ids beyond these, a step late.
                    .stop_count = std::min(count_of(stop_ids), kMaxStopIds),
                    .sampling = sampling,
                    .drafting = drafting,
                    .drafted = drafted * kPagePositions};
  std::copy_n(stop_ids.begin(), sequence.stop_count, std::begin(sequence.stop_ids));
  return sequence;
}

bool Job::take(const Report& report) {
  if (report.ending == Ending::not_finite || (report.scores && std::isnan(report.scores->of_token))) {
    fail(kNotFiniteMessage);
    return false;
  }
  if (is_scoring()) {
    // After a pre-emption, some rows are scored again.
    if (report.scores && report.token == kNoToken && report.cached > count_of(prompt_logprobs))
      prompt_logprobs.push_back(logprobs_of(*report.scores, tokens[report.cached]));
    if (report.cached == prompt_length) {
      news.prompt_logprobs = std::exchange(prompt_logprobs, {});
      sampling.prompt_logprobs = kNoLogprobs;
    }
  }
  if (report.token != kNoToken) {
    if (count_of(tokens) <= prompt_length + untimed) {
      news.prefill_seconds = clock.seconds();
    } else {
      news.decode_seconds = clock.seconds() - news.prefill_seconds;
    }
    tokens.push_back(report.token);
    news.draft_tokens += report.proposed;
    news.accepted_tokens += report.is_accepted ? 1 : 0;
    news.token_ids.push_back(report.token);
    if (report.scores) news.logprobs.push_back(logprobs_of(*report.scores, report.token));
    mask.clear();
    if (std::ranges::find(stop_ids, report.token) != stop_ids.end()) end_with(FinishReason::stop);
  }
  if (report.ending == Ending::length && count_of(tokens) == end) end_with(FinishReason::length);
  return report.token != kNoToken;
}

void Job::end_with(FinishReason reason) {
  if (outcome) return;
  outcome = reason;
  if (count_of(tokens) == prompt_length) news.prefill_seconds = clock.seconds();
}

void Job::fail(const std::string& error, bool is_device_error) {
  if (outcome) return;
  end_with(FinishReason::abort);
  news.error = error;
  news.is_device_error = is_device_error;
}

Update Job::take_news() {
  return std::exchange(news, {.request = news.request,
                              .cached_tokens = news.cached_tokens,
                              .launches = news.launches,
                              .prefill_seconds = news.prefill_seconds,
                              .decode_seconds = news.decode_seconds,
                              .draft_tokens = news.draft_tokens,
                              .accepted_tokens = news.accepted_tokens});
}

}  // namespace onekernel
