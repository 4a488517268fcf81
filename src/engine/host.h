// What the engine takes from the machine that it runs on.
#pragma once

#include <chrono>
#include <filesystem>

#include "onekernel/engine.h"

namespace onekernel {

// The options' choice, or else the default that engine.h describes. Throws InputError.
int cpu_threads(const EngineOptions& options);
std::filesystem::path cache_dir(const EngineOptions& options);

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Whether ONEKERNEL_VIRTUAL_RANKS has all ranks share the first GPU.
bool has_virtual_ranks();

}  // namespace onekernel
