// The CPU back end: a thread for each of the plan's workers on each rank, of which the calling thread is the
// first. It treats every hand-off as counted, so it can run a GPU's plan too.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "ops/cpu/kernels.h"
#include "runtime/backend.h"
#include "runtime/kept_memory.h"
#include "runtime/pack.h"

namespace onekernel::cpu {

// Such as "AMD EPYC, AVX2".
std::string describe_processor();

struct Options {
  Instructions instructions = best_instructions();
  // For tests: one thread runs each step's tasks in a random order that only the events and each worker's
  // own order restrict, over activations that are poisoned before each step.
  std::optional<std::uint64_t> shuffle_seed;
  Capacity capacity;
  // For tests: a rank waits for a random time up to this before it sends anything.
  std::chrono::nanoseconds link_delay{};
  KeptMemory* kept = nullptr;
};

// Throws InputError if the weights do not fit in memory.
std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const Weights& weights,
                                      const Options& options = {}, const LoadProgress& progress = {});

}  // namespace onekernel::cpu
