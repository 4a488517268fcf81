// One greedy sequence that has a back end to itself, for evaluating, tracing and tests.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <vector>

#include "runtime/step.h"

namespace onekernel {

// Nanoseconds on a clock that all workers share.
struct TaskTimes {
  std::int64_t started = 0;
  std::int64_t inputs_ready = 0;
  std::int64_t finished = 0;

  // A task that did not note when its inputs were ready has no such moment, or an earlier step's.
  [[nodiscard]] std::int64_t ready() const { return std::max(inputs_ready, started); }
};

struct Request {
  const int* prompt;
  int prompt_length;          // at least 1
  int first_position;         // of the prompt; the cache holds the positions before it
  int prompt_width;           // tokens of the prompt in one step, 1 to kMaxWidth
  int new_tokens;             // at most this many; with 0, only the prompt runs
  const int* pages;           // the page of each kPagePositions positions
  std::vector<int> stop_ids;  // up to kMaxStopIds
  // Tokens after the prompt, which count as given but do not run. The prompt is then one step, and the last.
  int unread = 0;
};

struct Launch {
  Request request{};
  // Gets each new token, in order, on the calling thread. Returning false or throwing ends the launch, and it
  // is not called again.
  std::function<bool(std::int32_t)> on_token;
  // Ends the launch, in the prompt too.
  std::stop_token stop;
  // If set, gets the times of each task in the last step.
  std::vector<TaskTimes>* trace = nullptr;
};

// A launch that only reads `ids`. It refers to them and to the pages.
Launch reading(std::span<const std::int32_t> ids, std::int64_t first_position, std::span<const int> pages,
               const std::stop_token& stop);

}  // namespace onekernel
