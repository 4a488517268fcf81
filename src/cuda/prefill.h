// Takes chunks of prompts through the wide kernels of a plan's models.
#pragma once

#include <memory>
#include <vector>

#include "cuda/cuda_backend.h"
#include "cuda/memory_map.h"
#include "cuda/wide_launcher.h"

namespace onekernel::cuda {

// Its context must be current for every call. The spans are as for Backend's functions of the same purpose.
class Prefill {
 public:
  Prefill(const Context& context, const Stream& stream, const Plan& plan, const MemoryMap& map, char* memory,
          const Kernel& kernel, std::int64_t positions, std::chrono::nanoseconds wait_limit);

  void start(int first_position, std::span<const int> ids, std::span<const int> pages, int given,
             const device::Ranks& ranks);
  int add_drafts(Interval positions, std::span<const int> tokens, std::span<const int> pages);
  // Once the stream is idle: whether a launch has given up since this was last asked.
  [[nodiscard]] bool take_failure() const;

 private:
  void keep_features(Interval positions, std::span<const int> pages) const;

  const Stream& stream_;
  const Plan& plan_;
  const MemoryMap& map_;
  char* memory_;
  TreeRules rules_;
  int given_ = 0;                                         // by the sequence of the latest chunk
  std::vector<std::unique_ptr<WideLauncher>> launchers_;  // for each model, or null
  std::vector<std::vector<int>> draft_ids_;               // until the stream is idle
};

}  // namespace onekernel::cuda
