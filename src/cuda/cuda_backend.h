// The GPU back end. The driver and NVRTC are loaded on first use, so linking this needs neither.
#pragma once

#include <chrono>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>

#include "cuda/architectures.h"
#include "cuda/rank_group.h"
#include "runtime/backend.h"
#include "runtime/kept_memory.h"
#include "runtime/pack.h"

namespace onekernel::cuda {

struct Gpu {
  std::string name;
  Target target;
  std::int64_t memory_bytes = std::numeric_limits<std::int64_t>::max();
};

// A visible GPU, as a proxy if ONEKERNEL_TARGET says so. Throws an InputError that says why, if it is not
// there or cannot run a plan.
Gpu gpu_at(int index);
// The first.
Gpu find_gpu();

struct Kernel {
  std::string source;
  std::string cubin;
  int registers = 0;    // a thread has at launch, before the feeder's group gives up most of its own
  int spill_bytes = 0;  // spill stores, spill loads and stack frame
  bool from_cache = false;
  std::string wide_cubin;  // if the plan has a wide one; the figures above are for all that were compiled
  std::function<std::string()> batch_cubin;    // likewise; it may have to compile
  std::vector<std::string> draft_wide_cubins;  // for each draft, like `wide_cubin`
};

// Generates the plan's kernel, and compiles it unless `cache_dir` has it. It needs NVRTC but no GPU. A
// damaged entry is rebuilt, and a cache that cannot be written is done without: `notice` is told of both.
// The batch kernel waits until it is needed, unless the caller `expects_batches`.
Kernel build_kernel(const Plan& plan, const std::filesystem::path& cache_dir,
                    const std::function<void(const std::string&)>& notice = {}, bool expects_batches = false);

// Throws an InputError that says what is needed, if the plan does not fit in `share` of `free` bytes.
void check_memory(const Plan& plan, const Capacity& capacity = {}, std::int64_t free = free_bytes(),
                  double share = 1);

// The most rows that a back end's steps have.
int most_rows(const Plan& plan, const Capacity& capacity);
// What a back end takes of the GPU's memory beside the plan's own.
std::int64_t extra_bytes(const Plan& plan, const Capacity& capacity);

struct Options {
  // How long one wait on the device may last before the launch ends with a DeviceError.
  std::chrono::milliseconds wait_limit{10'000};
  Capacity capacity;
  Ranks ranks;
  // For experiments: a task waits this long before each result that it sends to the ranks.
  std::chrono::nanoseconds link_delay{};
  KeptMemory* kept = nullptr;
};

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const Kernel& kernel,
                                      const Weights& weights, const Options& options = {},
                                      const LoadProgress& progress = {});

// In the process of any rank but 0, in place of that: runs what rank 0 launches, until its back end is gone.
void follow(const Plan& plan, const Kernel& kernel, const Weights& weights, const Options& options,
            const LoadProgress& progress = {});

}  // namespace onekernel::cuda
