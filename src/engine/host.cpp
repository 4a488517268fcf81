#include "engine/host.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/check.h"
#include "runtime/cores.h"

namespace onekernel {
namespace {

constexpr int kMaxThreads = 1024;

// A container may see every core and be given the time of only a few. Workers wait for each other, so one
// that is throttled holds up all.
std::int64_t cores_in_quota() {
  std::int64_t quota = 0;  // stays 0 for "max", and is -1 for no limit in cgroup v1
  std::int64_t period = 0;
  if (std::ifstream v2("/sys/fs/cgroup/cpu.max"); v2) {
    v2 >> quota >> period;
  } else {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kMaxThreads;
}

std::filesystem::path path_in(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): onekernel never sets one
  return value != nullptr ? value : "";
}

}  // namespace

int cpu_threads(const EngineOptions& options) {
  if (!options.threads) {
    const std::int64_t cores = std::min<std::int64_t>(usable_cores(), cores_in_quota());
    return static_cast<int>(std::clamp<std::int64_t>(cores, 1, kMaxThreads));
  }
  require(*options.threads >= 1 && *options.threads <= kMaxThreads, "threads is {}, but must be 1 to {}",
          *options.threads, kMaxThreads);
  return *options.threads;
}

bool has_virtual_ranks() {
  const std::string value = path_in("ONEKERNEL_VIRTUAL_RANKS");
  require(value.empty() || value == "0" || value == "1",
          "ONEKERNEL_VIRTUAL_RANKS is {:?}, but must be 0 or 1", value);
  return value == "1";
}

std::filesystem::path cache_dir(const EngineOptions& options) {
  if (!options.cache_dir.empty()) return options.cache_dir;
  if (auto own = path_in("ONEKERNEL_CACHE_DIR"); !own.empty()) return own;
  // The XDG specification has a relative path ignored.
  if (const auto xdg = path_in("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "onekernel";
  if (const auto home = path_in("HOME"); !home.empty()) return home / ".cache" / "onekernel";
  // Not a shared folder such as /tmp, where another user could leave a kernel for us to run.
  fail<InputError>("there is no place for the compile cache: set HOME or ONEKERNEL_CACHE_DIR");
}

}  // namespace onekernel
