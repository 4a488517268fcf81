// What the engine asks of a back end. One thread uses a back end at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <vector>

#include "plan/plan.h"
#include "runtime/step.h"

namespace onekernel {

// Nanoseconds on a clock that all workers share.
struct TaskTimes {
  std::int64_t started = 0;
  std::int64_t inputs_ready = 0;
  std::int64_t finished = 0;
};

struct Launch {
  // With host pointers. The caller has checked ids, positions and pages. New tokens need the plan to have
  // the output kNextToken.
  Request request{};
  // Gets each new token, in order, on the calling thread. Returning false or throwing ends the launch
  // within a step, and it is not called again.
  std::function<bool(std::int32_t)> on_token;
  // Ends the launch within a step, in the prompt too.
  std::stop_token stop;
  // If set, gets the times of each task in the last step.
  std::vector<TaskTimes>* trace = nullptr;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Runs the token loop to its end. The back end stays usable after an exception.
  virtual void run(const Launch& launch) = 0;

  // Rows of an activation as the last step left them, [rows.size(), columns].
  virtual std::vector<float> read(int tensor, Interval rows) = 0;

  // The best time of several plain reads of the first `bytes` of the plan's memory, with all workers.
  virtual double plain_read_seconds(std::int64_t bytes) = 0;
};

}  // namespace onekernel
