// Sequences, and the steps that their tokens go through. The host and the device both compile this file.
#pragma once

#include "ops/layout.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

// A sequence that runs has one of this many seats. A set of them is a 64-bit mask.
constexpr int kMaxSeats = 64;
constexpr int kMaxStopIds = 16;
constexpr int kMaxBiases = 1024;
constexpr int kMaxLogprobs = 20;
constexpr int kNoToken = -1;
constexpr int kNoLogprobs = -1;

// How a sequence's tokens are chosen. SamplingParams says what each number means.
struct Sampling {
  unsigned long long seed = 0;
  float temperature = 0;  // 0 for greedy
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  int biases = 0;
  int masked = 0;  // whether the host gives a mask for each choice
  int logprobs = kNoLogprobs;
  int prompt_logprobs = kNoLogprobs;

  // Whether a logit depends on the sequence's tokens so far, or has a bias.
  [[nodiscard]] ONEKERNEL_SHARED bool adjusts() const {
    return presence_penalty != 0 || frequency_penalty != 0 || repetition_penalty != 1 || biases > 0;
  }
  [[nodiscard]] ONEKERNEL_SHARED bool is_argmax() const {
    return temperature == 0 && !adjusts() && masked == 0 && logprobs == kNoLogprobs;
  }
};

// What stays the same while a sequence has its seat.
struct Sequence {
  int cached = 0;         // positions that its pages hold already, fewer than `given`
  int given = 0;          // tokens that it brings
  int prompt_length = 0;  // of those, the prompt's; it chose the others before it was pre-empted
  int end = 0;            // it is finished with this many tokens; if that is `given`, they are only read
  int wide = 0;           // positions below this go through the wide kernel, fewer than `given`
  int most_rows = kMaxWidth;
  int stop_count = 0;
  int stop_ids[kMaxStopIds] = {};
  Sampling sampling;
};

// What a row's logits are for.
enum class Purpose : unsigned char {
  none,
  argmax,
  sample,
  score,  // the log probability of the next token, which is given
};

// The tokens that go through the plan together, a row each. A sequence's rows are neighbours with consecutive
// positions. Each attends to the cache below the first of them, and to them up to itself.
struct Step {
  int width;
  int id[kBatchWidth];
  int position[kBatchWidth];
  unsigned char seat[kBatchWidth];
  Purpose purpose[kBatchWidth];
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
