#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "support/random.h"

namespace onekernel::testing {

// How many random graphs a property test takes.
inline std::uint64_t seed_count() {
  const char* text = std::getenv("ONEKERNEL_TEST_SEEDS");
  return text != nullptr ? std::stoull(text) : 150;
}

// Names the seed when the compiler throws, too.
template <class Check>
void for_seeds(std::uint64_t first, std::uint64_t count, const Check& check) {
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    Random random(~seed);
    EXPECT_NO_THROW(check(seed, random)) << "seed " << seed;
  }
}

}  // namespace onekernel::testing
