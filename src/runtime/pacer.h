// Chooses the depth of each round from what earlier ones gained and took. The host and the device both
// compile this file.
#pragma once

#include "runtime/tree_rules.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

// All zeros knows nothing. Times are in any one unit.
struct Pacer {
  // Of a step, or 0 until one has run.
  struct Times {
    float plain;
    float verify;
    float pass;
  };
  static constexpr int kSizes = 7;

  Times times[kSizes];  // for 1, 2 to 3, 4 to 7 sequences and so on
  float row_time;       // of a draft that catches up
  // Of the trees that were accepted down to a depth and could have been further, and those that were.
  float tried[kMaxTreeDepth];
  float accepted[kMaxTreeDepth];
  int waited;  // steps since the last round
  int probes;  // since rounds last paid

  ONEKERNEL_SHARED Times& times_of(int sequences) { return times[highest_bit(sequences)]; }

  // A pause of the device counts for little.
  ONEKERNEL_SHARED static void note(float& mean, float time) {
    mean = mean == 0 || time < mean / 2 ? time : mean + ((time < 2 * mean ? time : 2 * mean) - mean) / 4;
  }

  // Before a round's trees are noted. A depth that is no longer tried returns to its guess.
  ONEKERNEL_SHARED void note_round() {
    fade(0.98F);
    waited = 0;
  }

  ONEKERNEL_SHARED void note_tree(int depth, int reached) {
    for (int level = 0; level < depth && level <= reached; ++level) {
      tried[level] += 1;
      accepted[level] += level < reached ? 1 : 0;
    }
  }

  // For the step after the one that is being made. It is 0 for a plain one.
  ONEKERNEL_SHARED int depth_for(const TreeRules& rules, int sequences) {
    // A level that has few trials is taken to be like the one above it.
    constexpr float kFirstGuess = 0.7F;
    constexpr float kGuessWeight = 1;
    const Times known = times_of(sequences);
    if (known.plain == 0) return 0;
    if (known.verify == 0) return rules.depth < 2 ? rules.depth : 2;

    int best = 0;
    float best_rate = 1 / (known.plain < known.verify ? known.plain : known.verify);
    float chance = kFirstGuess;
    float reach = 1;
    float tokens = 1;
    for (int level = 0; level < rules.depth; ++level) {
      chance = (accepted[level] + kGuessWeight * chance) / (tried[level] + kGuessWeight);
      tokens += reach *= chance;
      const float rate =
          tokens / (known.verify + static_cast<float>((level + 1) * rules.drafts) * known.pass);
      if (rate <= best_rate) continue;
      best = level + 1;
      best_rate = rate;
    }
    if (best > 0) probes = 0;
    return best > 0 ? best : probe(known, sequences);
  }

 private:
  ONEKERNEL_SHARED void fade(float factor) {
    for (int level = 0; level < kMaxTreeDepth; ++level) {
      tried[level] *= factor;
      accepted[level] *= factor;
    }
  }

  // Ever more seldom, a round of depth 1 sees whether the drafts have become useful. They must first take in
  // what they have missed, so where that is slow, most sequences end before the next try.
  ONEKERNEL_SHARED int probe(const Times& known, int sequences) {
    constexpr int kFirstPause = 16;
    const int doublings = static_cast<float>(sequences) * row_time < 0.02F * known.plain ? 2 : 7;
    const int pause = kFirstPause << (probes < doublings ? probes : doublings);
    if (waited < pause) {
      ++waited;
      return 0;
    }
    waited = 0;
    fade(0.8F);
    probes += probes < doublings ? 1 : 0;
    return 1;
  }
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
