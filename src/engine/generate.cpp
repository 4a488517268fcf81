// Generation: the token loop runs on the device, unless the host has to see the logits.
#include <algorithm>
#include <random>

#include "engine/host.h"
#include "engine/internals.h"
#include "engine/sampler.h"

namespace onekernel {
namespace {

// Takes a request's new tokens, and decides where they end.
class Collector {
 public:
  Collector(std::int64_t most, std::span<const std::int32_t> stops, const TokenCallback& on_token,
            std::stop_token stop, Completion& completion)
      : most_(most), stops_(stops), on_token_(&on_token), stop_(std::move(stop)), completion_(&completion) {}

  // Returns whether more are wanted.
  bool add(std::int32_t id) {
    if (completion_->token_ids.empty()) completion_->prefill_seconds = clock_.seconds();
    completion_->token_ids.push_back(id);
    if (std::ssize(completion_->token_ids) == most_) completion_->finish_reason = FinishReason::length;
    if (std::ranges::find(stops_, id) != stops_.end()) completion_->finish_reason = FinishReason::stop;
    const bool wanted = !*on_token_ || (*on_token_)(id);
    return wanted && completion_->finish_reason == FinishReason::abort && !stop_.stop_requested();
  }

  void finish() {
    if (completion_->token_ids.empty()) {
      completion_->prefill_seconds = clock_.seconds();
    } else {
      completion_->decode_seconds = clock_.seconds() - completion_->prefill_seconds;
    }
  }

 private:
  std::int64_t most_;
  std::span<const std::int32_t> stops_;
  const TokenCallback* on_token_;
  std::stop_token stop_;
  Completion* completion_;
  Stopwatch clock_;
};

std::uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

}  // namespace

Completion Engine::State::generate(std::span<const std::int32_t> prompt, const SamplingParams& params,
                                   const TokenCallback& on_token, const std::stop_token& stop,
                                   std::vector<TaskTimes>* times) {
  check_params(params);
  const std::vector<std::int32_t> ids = checked_prompt(limits, prompt);
  const std::vector<std::int32_t> stops = stop_ids(limits, params);
  const int logits = output(kLogits);
  static_cast<void>(output(kNextToken));
  const std::int64_t most = std::min(params.max_tokens, limits.max_model_len - std::ssize(ids));

  Completion completion;
  const Turns::Turn turn(turns, stop);
  if (stop.stop_requested()) return completion;
  Collector collector(most, stops, on_token, stop, completion);
  // The device cannot ask for pages, so it gets all that it may need.
  const PagePool::Lease lease(pages, std::ssize(ids) + most);
  Launch launch = reading(ids, 0, lease, stop);
  launch.trace = times;
  Request& request = launch.request;

  if (is_greedy(params) && !params.logprobs) {
    request.new_tokens = static_cast<int>(most);
    // The collector catches any stop ids beyond these, a step late.
    request.stop_count = static_cast<int>(std::min<std::size_t>(stops.size(), kMaxStopIds));
    std::copy_n(stops.begin(), request.stop_count, std::begin(request.stop_ids));
    launch.on_token = [&](std::int32_t id) { return collector.add(id); };
    ++completion.launches;
    backend->run(launch);
    // A row of NaN chooses token 0, and a NaN in the KV cache spoils every later row. So a last token of 0 is
    // when the logits are worth a look. Of a later step than the prompt's, only row 0 is written.
    if (completion.finish_reason != FinishReason::abort && completion.token_ids.back() == 0) {
      const bool one_step = completion.token_ids.size() == 1 && stops.size() <= kMaxStopIds;
      const int row = one_step ? (request.prompt_length - 1) % request.prompt_width : 0;
      static_cast<void>(sample(backend->read(logits, {row, row + 1}), params, 0));
    }
  } else {
    const std::uint64_t seed = params.seed ? *params.seed : fresh_seed();
    std::int32_t id = 0;
    for (int position = request.prompt_length;; ++position) {
      ++completion.launches;
      backend->run(launch);
      if (stop.stop_requested()) break;
      const int last_row = (request.prompt_length - 1) % request.prompt_width;
      const std::vector<float> row = backend->read(logits, {last_row, last_row + 1});
      id = sample(row, params, random_number(seed, position));
      if (params.logprobs) completion.logprobs.push_back(top_logprobs(row, id, *params.logprobs));
      if (!collector.add(id)) break;
      launch = reading({&id, 1}, position, lease, stop);
    }
  }
  collector.finish();
  return completion;
}

Completion Engine::generate(std::span<const std::int32_t> prompt, const SamplingParams& params,
                            const TokenCallback& on_token, const std::stop_token& stop) {
  return state_->generate(prompt, params, on_token, stop);
}

}  // namespace onekernel
