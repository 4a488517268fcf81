#include "cuda/architectures.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/check.h"

namespace onekernel::cuda {
namespace {

// A block gets 1 KiB less shared memory than an SM has. sm_120 has bulk copies too, but in a ring of three
// slots a feeder has nothing to pace.
std::vector<Target> usual_gpus() {
  return {{.architecture = "sm_80",
           .workers = 108,
           .shared_bytes = 163 << 10,
           .has_feeders = false,
           .has_wgmma = false},
          {.architecture = "sm_86",
           .workers = 84,
           .shared_bytes = 99 << 10,
           .has_feeders = false,
           .has_wgmma = false},
          {.architecture = "sm_89",
           .workers = 128,
           .shared_bytes = 99 << 10,
           .has_feeders = false,
           .has_wgmma = false},
          {.architecture = "sm_90", .workers = 132, .shared_bytes = 227 << 10},
          {.architecture = "sm_100", .workers = 148, .shared_bytes = 227 << 10, .has_wgmma = false},
          {.architecture = "sm_120",
           .workers = 170,
           .shared_bytes = 99 << 10,
           .has_feeders = false,
           .has_wgmma = false}};
}

Target usual_gpu(const std::string& architecture, const std::string& subject, std::string_view more = "") {
  std::vector<std::string> names;
  for (const Target& target : usual_gpus()) {
    if (target.architecture == architecture) return target;
    names.push_back(target.architecture);
  }
  fail<InputError>("{} is not supported (supported: {}{})", subject, fmt::join(names, ", "), more);
}

}  // namespace

Target named_target(const std::string& architecture) {
  return usual_gpu(architecture, fmt::format("target {:?}", architecture), ", cpu");
}

Target target_of(const std::string& gpu, const std::string& architecture, int workers, int shared_bytes) {
  Target target = usual_gpu(architecture, fmt::format("{} is {}, which", gpu, architecture));
  target.workers = workers;
  target.shared_bytes = shared_bytes;
  return target;
}

Target as_proxy(const Target& target, const std::string& other) {
  const std::string architecture = other.substr(0, other.find(':'));
  Target proxy = usual_gpu(architecture, fmt::format("ONEKERNEL_TARGET {:?}", architecture));
  require((target.has_feeders || !proxy.has_feeders) && (target.has_wgmma || !proxy.has_wgmma),
          "ONEKERNEL_TARGET is {}, whose code cannot run on {}", architecture, target.architecture);
  proxy.workers = std::min(proxy.workers, target.workers);
  if (architecture.size() < other.size()) {
    const char* const end = other.data() + other.size();
    const auto [last, error] = std::from_chars(other.data() + architecture.size() + 1, end, proxy.workers);
    require(error == std::errc{} && last == end && proxy.workers >= 1 && proxy.workers <= target.workers,
            "ONEKERNEL_TARGET is {:?}, but its number of SMs must be 1 to {}", other, target.workers);
  }
  proxy.shared_bytes = std::min(proxy.shared_bytes, target.shared_bytes);
  proxy.proxy = target.architecture;
  return proxy;
}

std::string defines_for(const Target& target) {
  return std::string(target.has_feeders ? "" : "#define ONEKERNEL_NO_FEEDERS\n") +
         (target.has_wgmma ? "" : "#define ONEKERNEL_NO_WGMMA\n");
}

// Moving registers between warps is an instruction of one chip alone.
std::string nvrtc_name(const std::string& architecture) {
  return named_target(architecture).has_feeders ? architecture + "a" : architecture;
}

}  // namespace onekernel::cuda
