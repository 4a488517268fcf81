// One request, and a caller who waits for it.
#include "engine/internals.h"

namespace onekernel {

Completion Engine::generate(std::span<const std::int32_t> prompt, const SamplingParams& params,
                            const TokenCallback& on_token, const std::stop_token& stop) {
  Completion completion;
  if (stop.stop_requested()) {
    static_cast<void>(state_->job_for(prompt, params));  // bad input is still refused
    return completion;
  }
  Queue queue(*this);
  const std::int64_t request = queue.submit(prompt, params);
  bool is_wanted = true;
  bool is_whole = true;  // the device runs ahead, so the caller may decline tokens that it has chosen
  for (;;) {
    if (!is_wanted || !queue.wait(stop)) {
      is_wanted = false;
      queue.cancel(request);
      queue.wait();
    }
    Update update = std::move(queue.take().at(0));
    for (std::size_t i = 0; i < update.token_ids.size(); ++i) {
      is_wanted = is_wanted && !stop.stop_requested();
      is_whole = is_wanted;
      if (!is_wanted) break;
      completion.token_ids.push_back(update.token_ids[i]);
      if (params.logprobs) completion.logprobs.push_back(std::move(update.logprobs[i]));
      is_wanted = !on_token || on_token(update.token_ids[i]);
    }
    if (!update.prompt_logprobs.empty()) completion.prompt_logprobs = std::move(update.prompt_logprobs);
    if (!update.finish_reason) continue;

    if (is_wanted) throw_if_failed(update);
    if (is_whole) completion.finish_reason = *update.finish_reason;
    completion.prefill_seconds = update.prefill_seconds;
    completion.decode_seconds = update.decode_seconds;
    completion.launches = update.launches;
    completion.cached_tokens = update.cached_tokens;
    completion.draft_tokens = update.draft_tokens;
    completion.accepted_tokens = update.accepted_tokens;
    return completion;
  }
}

}  // namespace onekernel
