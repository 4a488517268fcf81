// What a plan's trees keep to. The host and the device both compile this file.
#pragma once

#include "runtime/step.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

// A path is a word. And attention has room for kMaxWidth fresh rows, which must hold the paths of
// kAttentionQueries nodes that follow each other depth first.
constexpr int kMaxNodes = 32;
constexpr int kMaxTreeDepth = kMaxWidth - kAttentionQueries;
constexpr int kMaxBranches = 4;

struct TreeRules {
  int nodes = kMaxWidth;
  int depth = 5;
  int branches = kMaxBranches;
  bool has_ngram = false;
  bool is_multi_step = false;
  int positions = 0;  // that the target and all drafts can take

  // The compiler fills in the rest.
  int drafts = 0;
  int ids[kMaxDrafts] = {};  // that each can look up
  // The draft that reads Graph::carried, or -1. It takes each token at the position before its own.
  int carrier = -1;

  [[nodiscard]] ONEKERNEL_SHARED int shift_of(int draft) const { return draft == carrier ? 1 : 0; }
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
