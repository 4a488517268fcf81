// Where the runner leaves a caller's updates. It never waits for the caller, and any thread may use it.
#pragma once

#include <array>
#include <condition_variable>
#include <map>
#include <mutex>

#include "onekernel/queue.h"

namespace onekernel {

class Inbox {
 public:
  Inbox() = default;
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox();

  // Each is joined to an unread one of the same request.
  void put(std::vector<Update> updates);

  // As in Queue.
  std::vector<Update> take();
  bool wait(const std::stop_token& stop);
  bool wait_for(std::chrono::milliseconds limit);
  int descriptor();

 private:
  void set_readable(bool readable);

  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::map<std::int64_t, Update> unread_;
  std::array<int, 2> pipe_{-1, -1};  // made on demand; it holds a byte while anything is unread
};

}  // namespace onekernel
