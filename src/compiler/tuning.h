#pragma once

#include <cstdint>

namespace onekernel {

// Choices that change a plan's speed, and never its results.
struct Tuning {
  // An activation is polled if a row has at most this many bytes. Polling saves a fence and a round trip,
  // but costs a twin buffer that must be marked again on every step.
  std::int64_t poll_limit_bytes = std::int64_t{128} << 10;
  // Copies that a feeder keeps in flight while its tasks wait for them, or 0 to choose for each stage.
  int queue_depth = 0;
  // The most tokens that the wide kernel takes at once, or 0 for no such kernel. With fewer, its last patches
  // leave more SMs idle; more take more memory.
  int wide_rows = 2048;
  // For experiments: makes the links between ranks slower.
  int link_delay_ns = 0;
};

}  // namespace onekernel
