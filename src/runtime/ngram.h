// Drafting without a model: what followed the last tokens before is likely to follow again. The host and the
// device both compile this file.
#pragma once

#include "runtime/step.h"

namespace onekernel {

// The longest match for a sequence's last tokens, and of equals the latest. A better one is a larger word.
struct Repeat {
  static constexpr int kShortest = 2;
  static constexpr int kLongest = 8;
  // How far back it looks, which bounds the search.
  static constexpr int kReach = 1 << 15;

  int word;  // 0 for none

  // Of those that end `distance` before the token at `last`.
  ONEKERNEL_SHARED static Repeat at(const int* tokens, int last, int distance) {
    int length = 0;
    while (length < kLongest && length <= last - distance &&
           tokens[last - length] == tokens[last - distance - length])
      ++length;
    return {length < kShortest ? 0 : length * kReach + kReach - distance};
  }

  // That each next token is right: a guess, which only ranks it among those of other drafts.
  [[nodiscard]] ONEKERNEL_SHARED float chance() const {
    const int length = word / kReach;
    return static_cast<float>(length) / static_cast<float>(length + 2);
  }

  // A match that overlaps its own continuation goes round.
  [[nodiscard]] ONEKERNEL_SHARED int token(const int* tokens, int last, int depth) const {
    const int distance = kReach - word % kReach;
    return tokens[last - distance + 1 + (depth - 1) % distance];
  }
};

}  // namespace onekernel
