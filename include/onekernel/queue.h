// Many requests on one engine, without a thread for each.
#pragma once

#include <chrono>

#include "onekernel/engine.h"

namespace onekernel {

// What has become of a request since the last take().
struct Update {
  std::int64_t request = 0;
  std::vector<std::int32_t> token_ids;  // new ones, a final EOS or stop id included
  std::vector<Logprobs> logprobs;       // for each of them, if asked for
  // For the prompt's tokens from the second on. They come together, no later than the first new token.
  std::vector<Logprobs> prompt_logprobs;
  std::optional<FinishReason> finish_reason;  // in the request's last update
  std::optional<std::string> error;           // one line, if it failed
  bool is_device_error = false;               // and not the request's own

  // Of the whole request so far, as in Completion.
  std::int64_t cached_tokens = 0;
  std::int64_t launches = 0;
  double prefill_seconds = 0;
  double decode_seconds = 0;
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
};

// Requests start in the order that the engine got them. Threads may share a queue, and only the `wait`
// functions block. It keeps the engine's model loaded, and destroying it cancels its requests.
class Queue {
 public:
  explicit Queue(Engine& engine);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  // Returns the request's number. Throws InputError.
  std::int64_t submit(std::span<const std::int32_t> prompt, const SamplingParams& params = {},
                      bool masked = false);
  // A masked request needs this once after `submit`, and once after each token: the ids that its next token
  // may have, as bit id % 32 of word id / 32. Its step runs meanwhile. A mask without any id fails it. Does
  // nothing once the request has ended.
  void allow(std::int64_t request, std::span<const std::uint32_t> mask);
  // Its last update follows. Does nothing once it has ended.
  void cancel(std::int64_t request);

  // At most one for each request.
  std::vector<Update> take();
  // These return whether take() has something.
  bool wait(const std::stop_token& stop = {});
  bool wait_for(std::chrono::milliseconds limit);
  // For an event loop: a file that is readable while take() has something. The queue closes it.
  int descriptor();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onekernel
