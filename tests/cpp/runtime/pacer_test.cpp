#include "runtime/pacer.h"

#include <gtest/gtest.h>

#include "support/random.h"

namespace onekernel::testing {
namespace {

// A made-up device, on which a plain step takes 1.
struct Costs {
  float verify = 1.1F;
  float pass = 0.12F;
};

// Tokens for each unit of time, if each level is accepted in so many of a hundred tries.
float speed_up(Pacer& pacer, int percent, const Costs& costs = {}, int steps = 2000) {
  const TreeRules rules{.drafts = 1};
  Random random(1);
  float time = 0;
  int tokens = 0;
  for (int step = 0; step < steps; ++step) {
    const int depth = pacer.depth_for(rules, 1);
    Pacer::Times& times = pacer.times_of(1);
    int reached = 0;
    while (reached < depth && random.below(100) < percent) ++reached;
    tokens += 1 + reached;
    time += depth == 0 ? 1 : costs.verify + static_cast<float>(depth) * costs.pass;
    Pacer::note(depth == 0 ? times.plain : times.verify, depth == 0 ? 1 : costs.verify);
    if (depth == 0) continue;
    Pacer::note(times.pass, costs.pass);
    pacer.note_round();
    pacer.note_tree(depth, reached);
  }
  return static_cast<float>(tokens) / time;
}

TEST(Pacer, ComesCloseToTheBestDepth) {
  // What the best fixed depth gives: 1, 3 and 5.
  for (const auto& [percent, best] : {std::pair{35, 1.107F}, {65, 1.607F}, {95, 3.117F}}) {
    Pacer pacer{};
    EXPECT_GT(speed_up(pacer, percent), 0.95F * best) << percent;
  }
}

TEST(Pacer, GivesUpAUselessDraftSoonAndFindsAGoodOneAgain) {
  Pacer pacer{};
  EXPECT_GT(speed_up(pacer, 0, {}, 128), 0.97F);
  EXPECT_GT(speed_up(pacer, 0), 0.99F);
  EXPECT_GT(speed_up(pacer, 95), 2.7F);
}

TEST(Pacer, GivesUpAGoodDraftThatTakesTooLong) {
  Pacer pacer{};
  EXPECT_GT(speed_up(pacer, 80, {.verify = 2.5F, .pass = 0.6F}), 0.97F);
}

}  // namespace
}  // namespace onekernel::testing
