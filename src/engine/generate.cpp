// Generation: the token loop runs on the device.
#include <algorithm>
#include <random>
#include <thread>

#include "engine/host.h"
#include "engine/internals.h"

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

Sampling sampling_of(const SamplingParams& params) {
  // Below this, only logits within rounding of the largest would have a chance.
  constexpr double kGreedyTemperature = 1e-5;
  const bool is_greedy = params.temperature < kGreedyTemperature || params.top_k == 1;
  return {.seed = params.seed ? *params.seed : fresh_seed(),
          .temperature = is_greedy ? 0 : static_cast<float>(std::min(params.temperature, 1e30)),
          .top_k = static_cast<int>(std::clamp<std::int64_t>(params.top_k, 0, 1 << 30)),
          .top_p = static_cast<float>(params.top_p),
          .min_p = static_cast<float>(params.min_p),
          .logprobs = params.logprobs.value_or(kNoLogprobs)};
}

Logprobs logprobs_of(const Scores& scores, int token) {
  Logprobs logprobs{{token, scores.of_token}};
  for (const Logprob& each : std::span(std::data(scores.likeliest), scores.count))
    logprobs[each.id] = each.value;
  return logprobs;
}

}  // namespace

Completion Engine::State::generate(std::span<const std::int32_t> prompt, const SamplingParams& params,
                                   const TokenCallback& on_token, const std::stop_token& stop,
                                   std::vector<TaskTimes>* times) {
  check_params(params);
  const std::vector<std::int32_t> ids = checked_prompt(limits, prompt);
  const std::vector<std::int32_t> stops = stop_ids(limits, params);
  static_cast<void>(output(kLogits));
  static_cast<void>(output(kNextToken));
  const std::int64_t most = std::min(params.max_tokens, limits.max_model_len - std::ssize(ids));

  Completion completion;
  const Turns::Turn turn(turns, stop);
  if (stop.stop_requested()) return completion;
  Collector collector(most, stops, on_token, stop, completion);
  // The device cannot ask for pages, so it gets all that it may need.
  const PagePool::Lease lease(pages, std::ssize(ids) + most);
  const std::int64_t launches = backend->launches();
  if (times != nullptr) {
    Launch launch = reading(ids, 0, lease, stop);
    launch.trace = times;
    launch.request.new_tokens = static_cast<int>(most);
    launch.on_token = [&](std::int32_t id) { return collector.add(id); };
    backend->run(launch);
    return completion;
  }
  Sequence sequence{.given = count_of(ids),
                    .prompt_length = count_of(ids),
                    .end = count_of(ids) + static_cast<int>(most),
                    // The collector catches any stop ids beyond these, a step late.
                    .stop_count = std::min(count_of(stops), kMaxStopIds),
                    .sampling = sampling_of(params)};
  std::copy_n(stops.begin(), sequence.stop_count, std::begin(sequence.stop_ids));
  backend->enter(0, sequence, ids, lease.pages());
  bool wanted = true;
  std::exception_ptr failure;
  std::vector<Report> reports;
  for (bool more = true; more; reports.clear(), std::this_thread::yield()) {
    if (!wanted || stop.stop_requested()) backend->leave(0);
    more = backend->poll(reports);
    for (const Report& report : reports) {
      try {
        if (report.ending == Ending::not_finite) throw Error(kNotFiniteMessage);
        if (!wanted || report.token == kNoToken) continue;
        if (report.scores) completion.logprobs.push_back(logprobs_of(*report.scores, report.token));
        wanted = collector.add(report.token);
      } catch (...) {
        failure = std::current_exception();
        wanted = false;
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
  completion.launches = backend->launches() - launches;
  collector.finish();
  return completion;
}

Completion Engine::generate(std::span<const std::int32_t> prompt, const SamplingParams& params,
                            const TokenCallback& on_token, const std::stop_token& stop) {
  return state_->generate(prompt, params, on_token, stop);
}

}  // namespace onekernel
