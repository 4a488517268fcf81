// Streams a plan's weights from their source into the layout that tasks read.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "onekernel/model.h"
#include "plan/plan.h"

namespace onekernel {

// Told how many bytes of how many are loaded, on the calling thread. It may throw to give up.
using LoadProgress = std::function<void(std::int64_t done, std::int64_t total)>;

// For one of several equal loads in a row, which `progress` is told of as a whole. It refers to that.
LoadProgress one_of(const LoadProgress& progress, int index, int loads);

// Takes bytes that belong at `offset` in the plan's memory. Several threads call it at once.
using WeightSink = std::function<void(std::int64_t offset, std::span<const std::byte> bytes)>;

// Hands every vector and matrix to `sink`, a few megabytes at a time, so that the host never holds a second
// copy. A plain matrix's padding is written as zeros.
void pack_weights(const Plan& plan, const WeightSource& source, const WeightSink& sink,
                  const LoadProgress& progress = {});

// Reads each lossless matrix of all ranks, for the most patches that a span of it needs. The plan needs no
// layout.
std::vector<int> survey_patches(const Plan& plan, const WeightSource& source,
                                const LoadProgress& progress = {});

// Those of each of a plan's models: the target's, and then its drafts'.
class Weights {
 public:
  Weights(const WeightSource& target) : sources_{&target} {}  // NOLINT(*-explicit-*): most plans have one
  void add(const WeightSource& draft) { sources_.push_back(&draft); }
  [[nodiscard]] const WeightSource& of(int model) const { return *sources_.at(model); }

 private:
  std::vector<const WeightSource*> sources_;
};

}  // namespace onekernel
