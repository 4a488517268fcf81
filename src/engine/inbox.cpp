#include "engine/inbox.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <iterator>
#include <system_error>

#include "base/check.h"

namespace onekernel {
namespace {

template <class T>
void prepend(std::vector<T>& earlier, std::vector<T>& later) {
  earlier.insert(earlier.end(), std::make_move_iterator(later.begin()), std::make_move_iterator(later.end()));
  later = std::move(earlier);
}

}  // namespace

Inbox::~Inbox() {
  for (const int end : pipe_)
    if (end >= 0) close(end);
}

void Inbox::put(std::vector<Update> updates) {
  {
    const std::scoped_lock lock(mutex_);
    const bool was_empty = unread_.empty();
    for (Update& update : updates) {
      Update& unread = unread_[update.request];
      prepend(unread.token_ids, update.token_ids);
      prepend(unread.logprobs, update.logprobs);
      prepend(unread.prompt_logprobs, update.prompt_logprobs);
      unread = std::move(update);
    }
    if (!was_empty || unread_.empty()) return;
    set_readable(true);
  }
  filled_.notify_all();
}

std::vector<Update> Inbox::take() {
  const std::scoped_lock lock(mutex_);
  std::vector<Update> updates;
  updates.reserve(unread_.size());
  for (auto& [request, update] : unread_) updates.push_back(std::move(update));
  unread_.clear();
  if (!updates.empty()) set_readable(false);
  return updates;
}

bool Inbox::wait(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  return filled_.wait(lock, stop, [&] { return !unread_.empty(); });
}

bool Inbox::wait_for(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  return filled_.wait_for(lock, limit, [&] { return !unread_.empty(); });
}

int Inbox::descriptor() {
  const std::scoped_lock lock(mutex_);
  if (pipe_[0] >= 0) return pipe_[0];
  if (pipe(pipe_.data()) != 0)
    fail<Error>("cannot make a pipe for a queue ({})", std::generic_category().message(errno));
  for (const int end : pipe_) {
    fcntl(end, F_SETFD, FD_CLOEXEC);
    fcntl(end, F_SETFL, O_NONBLOCK);
  }
  if (!unread_.empty()) set_readable(true);
  return pipe_[0];
}

void Inbox::set_readable(bool readable) {
  if (pipe_[0] < 0) return;
  char byte = 0;
  // Neither can fail, unless the caller has read or closed the pipe, which is then its own loss.
  [[maybe_unused]] const auto moved = readable ? write(pipe_[1], &byte, 1) : read(pipe_[0], &byte, 1);
}

}  // namespace onekernel
