// Times ordinary generation beside a plain read of the same bytes.
#include <algorithm>

#include "engine/internals.h"

namespace onekernel {
namespace {

constexpr int kRuns = 5;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Benchmark Engine::bench(std::int64_t prompt_tokens, std::int64_t new_tokens, const std::stop_token& stop) {
  const std::vector<std::int32_t> prompt = timing_prompt(state_->limits, prompt_tokens, new_tokens);
  const SamplingParams params{.max_tokens = new_tokens, .temperature = 0, .ignore_eos = true};
  // The prompt's last step yields the first token.
  const std::int64_t steps = new_tokens - 1;

  Completion run = generate(prompt, params, {}, stop);  // warms up
  std::vector<double> prefill;
  std::vector<double> decode;
  for (int i = 0; i < kRuns; ++i) {
    run = generate(prompt, params, {}, stop);
    prefill.push_back(run.prefill_seconds);
    decode.push_back(run.decode_seconds);
  }

  const std::int64_t bytes = bytes_per_step(prompt_tokens + (steps - 1) / 2);
  const Turns::Turn turn(state_->turns, stop);
  throw_if_stopped(stop);
  return {.us_per_step = median(decode) / static_cast<double>(steps) * 1e6,
          .plain_read_us = state_->backend->plain_read_seconds(bytes) * 1e6,
          .bytes_per_step = bytes,
          .prefill_ms = median(prefill) * 1e3,
          .launches = run.launches};
}

}  // namespace onekernel
