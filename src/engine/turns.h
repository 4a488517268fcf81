// A lock that threads get in the order they asked, and that a stop token can end the wait for.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>
#include <thread>

#include "onekernel/error.h"

namespace onekernel {

class Turns {
 public:
  // Waits until the thread is first in line or a stop is requested. The caller must then check for a stop.
  class Turn {
   public:
    Turn(Turns& turns, const std::stop_token& stop) : turns_(&turns) {
      std::unique_lock lock(turns.mutex_);
      if (!turns.line_.empty() && turns.line_.front() == thread_)
        throw InputError("an engine cannot be called from inside its own token callback");
      turns.line_.push_back(thread_);
      turns.moved_.wait(lock, stop, [&] { return turns.line_.front() == thread_; });
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const std::scoped_lock lock(turns_->mutex_);
      std::erase(turns_->line_, thread_);
      turns_->moved_.notify_all();
    }

   private:
    Turns* turns_;
    std::thread::id thread_ = std::this_thread::get_id();
  };

 private:
  std::mutex mutex_;
  std::condition_variable_any moved_;
  std::deque<std::thread::id> line_;
};

}  // namespace onekernel
