// Runs engine calls on a thread of their own. That thread never touches Python, so the caller is free to
// handle Ctrl-C, and the interpreter can shut down under an abandoned stream.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>

#include "onekernel/engine.h"

namespace onekernel::python {

// At exit, Python before 3.14 ends a daemon thread that asks for the GIL by unwinding its stack, which
// nanobind's frames do not survive. Such a thread sleeps here instead, as it does in later versions.
inline void retake_gil(PyThreadState* state) {
  struct SleepIfUnwound {
    bool unwound = true;
    ~SleepIfUnwound() {
      while (unwound) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.unwound = false;
}

// Destroying a worker stops its call and waits for it.
template <class Result>
class Worker {
 public:
  // `call` gets a callback that queues tokens for next_token(), and a stop token.
  template <class Call>
  explicit Worker(Call call)
      : thread_([this, call = std::move(call)](const std::stop_token& stop) {
          try {
            result_ = call([this](std::int32_t id) { return push(id); }, stop);
          } catch (...) {
            error_ = std::current_exception();
          }
          const std::scoped_lock lock(mutex_);
          done_ = true;
          changed_.notify_all();
        }) {}

  void stop() { thread_.request_stop(); }

  // Nothing once the call has ended.
  std::optional<std::int32_t> next_token() {
    wait_until([&] { return done_ || !tokens_.empty(); });
    const std::scoped_lock lock(mutex_);
    if (tokens_.empty()) return std::nullopt;
    const std::int32_t id = tokens_.front();
    tokens_.pop_front();
    return id;
  }

  // Waits for the call to end, and throws what it threw.
  Result& result() {
    wait_until([&] { return done_; });
    if (error_) std::rethrow_exception(error_);
    return result_;
  }

 private:
  // Python's handlers run only when it is asked. This bounds how long Ctrl-C goes unnoticed.
  static constexpr std::chrono::milliseconds kSignalInterval{5};

  bool push(std::int32_t id) {
    const std::scoped_lock lock(mutex_);
    tokens_.push_back(id);
    changed_.notify_all();
    return true;
  }

  template <class Condition>
  void wait_until(Condition condition) {
    for (bool met = false; !met;) {
      if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
      PyThreadState* const state = PyEval_SaveThread();
      {
        std::unique_lock lock(mutex_);
        met = changed_.wait_for(lock, kSignalInterval, condition);
      }
      retake_gil(state);
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::int32_t> tokens_;
  bool done_ = false;
  Result result_;
  std::exception_ptr error_;
  std::jthread thread_;  // last, so that it starts after the others exist and ends before they go
};

// Returns call(stop token), or raises KeyboardInterrupt once the call has stopped.
template <class Call>
auto interruptible(Call call) {
  Worker<std::invoke_result_t<Call, std::stop_token>> worker(
      [&](const TokenCallback& /*on_token*/, const std::stop_token& stop) { return call(stop); });
  return std::move(worker.result());
}

}  // namespace onekernel::python
