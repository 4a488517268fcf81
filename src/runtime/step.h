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

// Model 0 is the target, and model d + 1 is draft d.
constexpr int kMaxDrafts = 3;
constexpr int kMaxModels = kMaxDrafts + 1;

ONEKERNEL_SHARED inline int count_bits(unsigned long long bits) {
#ifdef __CUDACC__
  return __popcll(bits);
#else
  return __builtin_popcountll(bits);
#endif
}
// These two need a bit that is set.
ONEKERNEL_SHARED inline int lowest_bit(unsigned long long bits) {
#ifdef __CUDACC__
  return __ffsll(static_cast<long long>(bits)) - 1;
#else
  return __builtin_ctzll(bits);
#endif
}
ONEKERNEL_SHARED inline int highest_bit(unsigned bits) {
#ifdef __CUDACC__
  return 31 - __clz(static_cast<int>(bits));
#else
  return 31 - __builtin_clz(bits);
#endif
}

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

// Whether a sequence gets trees, in a plan that has them.
enum class Drafting : unsigned char { never, adaptive, always };

// What stays the same while a sequence has its seat.
struct Sequence {
  int cached = 0;             // positions that its pages hold already, fewer than `given`
  int given = 0;              // tokens that it brings
  int prompt_length = 0;      // of those, the prompt's; it chose the others before it was pre-empted
  int end = 0;                // it is finished with this many tokens; up to `given`, they are only read
  int wide = 0;               // positions below this go through the wide kernel, fewer than `given`
  int most_rows = kMaxWidth;  // in one step; attention has room for no more
  int stop_count = 0;
  int stop_ids[kMaxStopIds] = {};
  Sampling sampling;
  Drafting drafting = Drafting::never;
  int drafted = 0;  // positions that its pages hold for the drafts too, at most `cached`
};

// What a row's logits are for.
enum class Purpose : unsigned char {
  none,
  argmax,
  sample,
  score,    // the log probability of the next token, which is given
  propose,  // a draft's children for a node
};

// What must be kept of a step's rows before the next one runs. A place is page * kPagePositions + slot.
struct Homes {
  static constexpr int kNone = -1;

  int model;
  int place[kBatchWidth];      // for its features, if a draft reads those, and for what is moved
  bool is_moved[kBatchWidth];  // its keys and values, from its spare place
};

// What a step has besides in a plan with trees.
struct alignas(16) Branches {
  int model;
  int next_model;  // a promise, so that its weights can be fetched ahead
  // In a tree, bit i is set if the sequence's i-th row is this one or an ancestor. Else it is 0.
  unsigned path[kBatchWidth];
  int carry[kBatchWidth];  // the place that Graph::carried reads
  Homes homes;             // of the step before

  // Such a row may be rejected, so it writes to the spare pages, at the place of its number.
  [[nodiscard]] ONEKERNEL_SHARED bool is_tentative(int row) const { return path[row] > 1; }
  // Calls use(row) for each tentative row on the way to this one, and for itself if it is one.
  template <class Use>
  ONEKERNEL_SHARED void for_path(int row, Use use) const {
    for (unsigned left = path[row] & ~1U; left != 0; left &= left - 1)
      use(row - highest_bit(path[row]) + lowest_bit(left));
  }
};

// The tokens that go through the plan together, a row each. A sequence's rows are neighbours with consecutive
// positions. Each attends to the cache below the first of them, and to them up to itself. Or they are a tree,
// in which a row's position follows its parent's, and it attends to the cache and to its path.
struct Step : Branches {
  int width;
  int id[kBatchWidth];
  int position[kBatchWidth];
  unsigned char seat[kBatchWidth];
  Purpose purpose[kBatchWidth];
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
