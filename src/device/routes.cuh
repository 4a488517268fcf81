// How a worker's tasks tell its feeders which experts a step has chosen, and which of their tiles are this
// worker's.
#pragma once

#include "device/shared.cuh"

namespace onekernel::device {

// Neighbouring tiles of one expert.
struct ExpertRun {
  int expert;
  int first_tile;
  int tiles;  // 0 past the end of the share
};

// The experts in a set are laid end to end, with `tiles` each, and every worker takes an equal share of that.
// Returns the run that begins `done` tiles into this worker's.
template <class Word>
__device__ inline ExpertRun run_of_share(const Word (&set)[kExpertWords], int tiles, int done) {
  int units = 0;
#pragma unroll
  for (const Word& word : set) units += __popc(word) * tiles;
  const auto begin_of = [&](unsigned worker) {
    return static_cast<int>(share_begin<unsigned>(units, worker, gridDim.x));
  };
  const int unit = begin_of(blockIdx.x) + done;
  const int left = begin_of(blockIdx.x + 1) - unit;
  if (left <= 0) return {};
  int word = 0;
  int skipped = unit / tiles;
#pragma unroll 1
  for (; word < kExpertWords - 1 && skipped >= __popc(set[word]); ++word) skipped -= __popc(set[word]);
  unsigned bits = set[word];
#pragma unroll 1
  for (; skipped > 0; --skipped) bits &= bits - 1;
  return {word * kLanes + __ffs(static_cast<int>(bits)) - 1, unit % tiles, min(tiles - unit % tiles, left)};
}

// For a whole warp of a task. The feeders may still need the last route until they all ask for this one.
template <int kFeeders>
__device__ inline void open_route(const unsigned (&set)[kExpertWords], int lane) {
  OpenRoute& open = control().route;
  const unsigned number = open.number + 1;
  wait_until([&] { return open.wanted[lane % kFeeders] == number; });
  if (lane < kExpertWords) open.experts[lane] = set[lane];
  __syncwarp();
  if (lane == 0) open.number = number;
}

// For a feeder. Returns false if the tasks have finished instead.
__device__ inline bool wait_for_route(int feeder) {
  OpenRoute& open = control().route;
  const unsigned number = open.wanted[feeder] + 1;
  open.wanted[feeder] = number;
  while (open.number != number && !control().finished) __nanosleep(20);
  return !control().finished;
}

}  // namespace onekernel::device
