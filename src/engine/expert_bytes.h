// How many more weights a batch reads than one sequence, since its tokens choose different experts.
#pragma once

#include <span>
#include <vector>

#include "runtime/backend.h"

namespace onekernel {

// A replay takes no more of a sequence than this, or it would last far longer than what is being timed.
constexpr std::int64_t kReplayedTokens = 256;

// The mean over the last `steps` tokens of the sequences, which have equal lengths. It replays them and reads
// their routes, so `pages` must hold kReplayedTokens or a whole sequence. `steps` is at most kMaxWidth.
std::int64_t extra_expert_bytes(const Program& program, Backend& backend, std::span<const int> pages,
                                const std::vector<std::vector<std::int32_t>>& sequences, int steps);

}  // namespace onekernel
