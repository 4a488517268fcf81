#pragma once

#include <string>

namespace onekernel {

// What the compiler knows about the machine.
struct Target {
  std::string architecture;  // "cpu", or a GPU's such as "sm_90"
  int workers = 1;           // threads or SMs
  int shared_bytes = 0;      // that a worker can have; without any there is no ring
  int ranks = 1;             // such machines, which each run the plan on their own part of the model
  // Whether it has bulk copies, and moves registers between warps so that a few more threads cost little.
  bool has_feeders = true;
  bool has_wgmma = true;
  std::string proxy;  // the architecture that runs its code in its place, if one does

  [[nodiscard]] const std::string& runs_on() const { return proxy.empty() ? architecture : proxy; }
  [[nodiscard]] bool is_gpu() const { return architecture != "cpu"; }
};

inline Target cpu_target(int threads) { return {.architecture = "cpu", .workers = threads}; }

}  // namespace onekernel
