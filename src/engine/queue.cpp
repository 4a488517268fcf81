#include "onekernel/queue.h"

#include <algorithm>

#include "base/check.h"
#include "engine/internals.h"

namespace onekernel {

struct Queue::State {
  struct Open {
    bool is_masked = false;
    bool needs_mask = false;
  };

  std::shared_ptr<Engine::State> engine;
  std::shared_ptr<Inbox> inbox = std::make_shared<Inbox>();
  std::mutex mutex;
  std::map<std::int64_t, Open> open;  // the requests whose last update has not been taken

  // Before any lock, which in a forked process may be held for ever.
  State& checked() {
    engine->runner->check_process();
    return *this;
  }
};

Queue::Queue(Engine& engine) : state_(std::make_unique<State>()) { state_->engine = engine.state_; }

Queue::~Queue() {
  Runner& runner = *state_->engine->runner;
  if (runner.is_forked()) {
    // Its inbox may count waiters that this process does not have, and destroying it would wait for them.
    [[maybe_unused]] const State* left = state_.release();
    return;
  }
  for (const auto& [request, open] : state_->open) runner.cancel(request);
}

std::int64_t Queue::submit(std::span<const std::int32_t> prompt, const SamplingParams& params, bool masked) {
  Job job = state_->engine->job_for(prompt, params);
  job.sampling.masked = masked ? 1 : 0;
  if (masked) job.drafting = Drafting::never;
  const std::scoped_lock lock(state_->checked().mutex);
  const std::int64_t request = state_->engine->runner->submit(std::move(job), state_->inbox);
  state_->open[request] = {.is_masked = masked, .needs_mask = masked};
  return request;
}

void Queue::allow(std::int64_t request, std::span<const std::uint32_t> mask) {
  const std::int64_t vocabulary = state_->engine->limits.vocab_size;
  require(std::ssize(mask) == ceil_div(vocabulary, 32), "the mask has {} words, but {} token ids need {}",
          mask.size(), vocabulary, ceil_div(vocabulary, 32));
  std::vector<unsigned> words(mask.begin(), mask.end());
  if (vocabulary % 32 != 0) words.back() &= (1U << vocabulary % 32) - 1;
  const bool is_empty = std::ranges::all_of(words, [](unsigned word) { return word == 0; });

  const std::scoped_lock lock(state_->checked().mutex);
  const auto found = state_->open.find(request);
  if (found == state_->open.end()) return;
  require(found->second.is_masked, "request {} was not submitted as masked", request);
  // The device may be reading the last one.
  require(found->second.needs_mask, "request {} already has the mask for its next token", request);
  found->second.needs_mask = false;
  state_->engine->runner->post([request, is_empty, words = std::move(words)](Scheduler& scheduler) mutable {
    is_empty ? scheduler.fail(request, "the mask allows no token")
             : scheduler.allow(request, std::move(words));
  });
}

void Queue::cancel(std::int64_t request) {
  if (state_->engine->runner->is_forked()) return;  // where nothing runs
  const std::scoped_lock lock(state_->mutex);
  if (state_->open.contains(request)) state_->engine->runner->cancel(request);
}

std::vector<Update> Queue::take() {
  const std::scoped_lock lock(state_->checked().mutex);
  std::vector<Update> updates = state_->inbox->take();
  for (const Update& update : updates) {
    if (update.finish_reason) {
      state_->open.erase(update.request);
    } else {
      state_->open.at(update.request).needs_mask = true;
    }
  }
  return updates;
}

bool Queue::wait(const std::stop_token& stop) { return state_->checked().inbox->wait(stop); }
bool Queue::wait_for(std::chrono::milliseconds limit) { return state_->checked().inbox->wait_for(limit); }
int Queue::descriptor() { return state_->checked().inbox->descriptor(); }

}  // namespace onekernel
