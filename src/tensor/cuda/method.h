// How the GPU runs a body: which template, with its threads and shared memory laid out how.
#pragma once

#include "tensor/cuda/settings.h"
#include "tensor/plan/plan.h"

namespace onekernel::tensor {

enum class Path : std::uint8_t { map, scatter, skinny, tiled, custom };

// One of a matmul's operands.
struct Factor {
  Element stored = Element::float32;  // in shared memory
  bool along_depth = true;            // which way its lines run
  // Elements from one line to the next, if the lines are copied as they lie. Else it is evaluated.
  std::optional<std::int64_t> pitch;
};

// The names are those of the numbers in tensor/device.
struct Method {
  Path path = Path::map;
  int team_bits = 0;
  int team_shift = 0;
  std::int64_t most_columns = 1;  // of a task
  int scratch_end = 0;            // in shared memory
  Factor left;
  Factor right;

  // Of a skinny matmul.
  int slots = 0;             // in each warp's ring
  bool holds_right = false;  // whether those have room for a whole panel
  int rows_at_once = 0;
  int part_bits = 0;
  int panel_columns = 0;
  int stats_at = 0;
  int sums_at = 0;
  int left_at = 0;
  int left_pitch = 0;
};

// The most points whose reads a thread has in flight. More would take registers and compile time.
constexpr int kMostAtOnce = 8;
// An epilogue's code is repeated for each, and is seldom what a task waits for.
constexpr int kResultsAtOnce = 4;

// For each body. Throws InputError for one that is past a limit.
std::vector<Method> choose_methods(const Plan& plan, const GpuSettings& settings);

}  // namespace onekernel::tensor
