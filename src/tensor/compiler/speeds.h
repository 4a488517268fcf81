// What the passes assume about time. The unit is one term for one element, on one worker.
#pragma once

#include "plan/target.h"
#include "tensor/compiler/compile.h"

namespace onekernel::tensor {

struct Speeds {
  int workers = 1;
  // The least that is worth a task of its own. Less would spread small stages wider, with more to wait for.
  double task = 0;
  // From the end of a task to the start of one that waited for it on another worker.
  double hand_off = 0;
  // The fewest neighbouring 16-bit elements that are read at full speed: a sector, or a cache line.
  int run = 1;
  // Whether a scatter's time is that of its round trips to memory, and not of its terms.
  bool spreads_scatters = false;
};

inline Speeds speeds_of(const Target& target, const Tuning& tuning) {
  // An SM takes 256 elements at once. A thread takes one, but its caches are close to its neighbours'.
  const Speeds usual = target.is_gpu() ? Speeds{0, 4096, 65536} : Speeds{0, 65536, 8192};
  return {target.workers, usual.task * tuning.grain, usual.hand_off * tuning.grain, target.is_gpu() ? 16 : 64,
          target.is_gpu()};
}

// A matmul of at most this many rows is bound by reading its right operand, and its tasks have all rows.
constexpr int kFewRows = 16;
// The tasks of any other are whole squares of this side.
constexpr int kMatmulSide = 64;

}  // namespace onekernel::tensor
