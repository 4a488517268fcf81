#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace onekernel {

// Choices that change a plan's speed, and never its results.
struct Tuning {
  // An activation is polled if a row has at most this many bytes. Polling saves a fence and a round trip,
  // but costs a twin buffer that must be marked again on every step.
  std::int64_t poll_limit_bytes = std::int64_t{128} << 10;
  // Copies that a feeder keeps in flight while its tasks wait for them, or 0 to choose for each stage.
  int queue_depth = 0;
  // The most tokens that the wide kernel takes at once, or 0 for no such kernel. With fewer, its last plots
  // leave more SMs idle; more take more memory.
  int wide_rows = 2048;
  // For experiments: makes the links between ranks slower.
  int link_delay_ns = 0;
  // The most that the ring has, or 0 for all that fit. Fewer hide shorter stalls, and leave more to L1.
  int ring_slots = 0;
  // That a scout asks L2 for, in a kernel that can have one, or -1 to choose by the size of the tasks.
  int scout_slots = -1;
  // Whether a GPU's attention has the same workers in every layer.
  bool pins_attention = true;
  // If so, the most members of each team that get no task in the matmul before it. Each is ready sooner for a
  // round of positions or a sequence, but more leave the matmul's bytes to the same few workers in every
  // layer.
  int free_members = 16;
  // Whether a task goes to the worker that has streamed the least. Else a stage's n-th goes to worker n.
  bool balances_workers = true;

  // By the number of a body. They are for one program, so a plan with drafts has none.
  std::map<int, int> tasks;         // that its stages are cut into, as far as there are workers and columns
  std::map<int, int> members;       // the most in each of its teams
  std::map<int, int> queue_depths;  // in place of `queue_depth`

  bool operator==(const Tuning&) const = default;
};

// What one of those has for a body.
inline int choice_for(int body, const std::map<int, int>& knob, int otherwise) {
  const auto found = knob.find(body);
  return found == knob.end() ? otherwise : found->second;
}

// The knobs that are not at their defaults, such as "ring_slots=8 tasks.3=66". `wide_rows` and
// `link_delay_ns` are left out, since a step's plan does not depend on them.
std::string choices_of(const Tuning& tuning);

// Sets those that such a text names. Throws InputError.
Tuning with_choices(Tuning tuning, std::string_view choices);

}  // namespace onekernel
