// Waits for the engine without the GIL. Its threads never touch Python, so the caller is free to handle
// Ctrl-C, and the interpreter can shut down under an abandoned stream.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <future>
#include <thread>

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

// Calls wait_for(limit) until it returns true, or raises what a signal's handler does.
template <class WaitFor>
void wait_interruptibly(WaitFor wait_for) {
  // Python's handlers run only when it is asked. This bounds how long Ctrl-C goes unnoticed.
  constexpr std::chrono::milliseconds kSignalInterval{5};
  for (bool is_over = false; !is_over;) {
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    std::exception_ptr failure;
    PyThreadState* const state = PyEval_SaveThread();
    try {
      is_over = wait_for(kSignalInterval);
    } catch (...) {
      failure = std::current_exception();
    }
    retake_gil(state);
    if (failure) std::rethrow_exception(failure);
  }
}

// Returns call(stop token) from a thread of its own, or raises KeyboardInterrupt once the call has stopped.
template <class Call>
auto interruptible(Call call) {
  std::packaged_task<std::invoke_result_t<Call, std::stop_token>(std::stop_token)> task(std::move(call));
  auto result = task.get_future();
  const std::jthread thread(std::move(task));
  wait_interruptibly(
      [&](std::chrono::milliseconds limit) { return result.wait_for(limit) == std::future_status::ready; });
  return result.get();
}

}  // namespace onekernel::python
