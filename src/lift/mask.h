// Finds out what is added to attention's scores by evaluating it.
#pragma once

#include <optional>
#include <vector>

#include "lift/fixed.h"

namespace onekernel::lift {

// A score that is lowered by this much has no share in a softmax. Old models subtract 10,000.
constexpr float kHidden = -5000;

// A value that has a number for each head, query and key, these distances apart in its flat index.
struct Grid {
  Value bias = 0;
  std::optional<Value> factor;  // of the scores, laid out alike
  Layout heads;
  std::int64_t query_pitch = 0;
  std::int64_t key_pitch = 0;
  std::int64_t length = 0;
  auto operator<=>(const Grid&) const = default;
};

struct Mask {
  std::int64_t window = 0;  // 0 for none
  // For each head, what a score loses with each position that its key lies back. Empty without ALiBi.
  std::vector<float> slopes;
  // Whether something is added to all the scores that a query sees.
  bool shifts_rows = false;
};

// Throws an InputError unless the mask is causal, and the factor is 1 wherever a key is seen. Every entry
// of a small grid is checked. Of a large one, whole rows are, and every entry on the edges of the band.
Mask find_mask(Fixed& fixed, const Grid& grid);

}  // namespace onekernel::lift
