// Launches the wide kernel on chunks of prompts.
#pragma once

#include <chrono>
#include <span>
#include <utility>

#include "cuda/driver.h"
#include "device/wide/arguments.h"
#include "plan/plan.h"

namespace onekernel::cuda {

// Its context must be current for every call.
class WideLauncher {
 public:
  // `memory` is the plan's, and `workspace` has the wide plan's bytes. A sequence has at most `positions`.
  WideLauncher(const Context& context, const Stream& stream, const Plan& plan, const std::string& cubin,
               char* memory, char* workspace, std::int64_t positions, std::chrono::nanoseconds wait_limit);

  // `ids` and `pages` must stay as they are until the stream is idle.
  void launch(int first_position, std::span<const int> ids, std::span<const int> pages, int given,
              const device::Ranks& ranks = {});
  // Once the stream is idle: whether a launch has given up since this was last asked.
  [[nodiscard]] bool take_failure() const { return std::exchange(*arguments_.failed, 0) != 0; }

 private:
  const Stream& stream_;
  int workers_;
  Function function_;
  DeviceMemory stages_;
  DeviceMemory ids_;
  DeviceMemory pages_;
  DeviceMemory meetings_;
  MappedMemory failed_;
  device::wide::Arguments arguments_{};
};

}  // namespace onekernel::cuda
