#include "cuda/rank_group.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/check.h"
#include "cuda/driver.h"

namespace onekernel::cuda {

std::vector<int> Ranks::local(int ranks) const {
  std::vector<int> own(group ? 1 : ranks);
  std::iota(own.begin(), own.end(), group ? group->rank() : 0);
  return own;
}

std::vector<int> find_gpus(int ranks) {
  const int visible = device_count();
  require(visible >= ranks, "tensor_parallel_size is {}, but {} visible", ranks,
          visible == 1 ? "only one GPU is" : fmt::format("only {} GPUs are", visible));
  const Properties first = device_properties(0);
  std::vector<int> gpus(ranks);
  std::iota(gpus.begin(), gpus.end(), 0);
  for (const int gpu : gpus) {
    const Properties own = device_properties(gpu);
    require(
        own.major == first.major && own.minor == first.minor && own.multiprocessors == first.multiprocessors,
        "GPU {} ({}) is not like GPU 0 ({}): choose equal ones with CUDA_VISIBLE_DEVICES", gpu, own.name,
        first.name);
    for (const int other : gpus)
      require(other == gpu || can_reach(gpu, other),
              "GPU {} has no peer access to GPU {}, which tensor_parallel_size {} needs", gpu, other, ranks);
  }
  return gpus;
}

std::int64_t free_bytes(const Ranks& where, int ranks) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const int rank : where.local(ranks))
    least = std::min(least, Context(where.gpu_of(rank)).free_bytes() / (where.gpus.empty() ? ranks : 1));
  if (where.group)
    for (const std::string& other : where.group->all_gather(std::to_string(least)))
      least = std::min<std::int64_t>(least, std::stoll(other));
  return least;
}

}  // namespace onekernel::cuda
