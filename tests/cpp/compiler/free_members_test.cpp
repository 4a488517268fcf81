#include <gmock/gmock.h>

#include <map>

#include "base/util.h"
#include "compiler/compile.h"
#include "support/decoder.h"
#include "support/harness.h"

namespace onekernel::testing {
namespace {

using ::testing::Each;
using ::testing::Pair;

constexpr int kWorkers = 132;

Plan plan_of(std::int64_t hidden, std::int64_t heads, std::int64_t kv_heads, const Tuning& tuning = {}) {
  const DecoderShape shape{.layers = 3,
                           .hidden = hidden,
                           .heads = heads,
                           .kv_heads = kv_heads,
                           .head_size = 128,
                           .intermediate = 3072};
  return compile(decoder_graph(shape), gpu_target(kWorkers), 1, tuning);
}

// In each layer, for the stage so far from attention: its tasks, and how many of the first members of all
// teams have none of them.
std::vector<std::pair<int, int>> beside_attention(const Plan& plan, int distance) {
  std::vector<std::pair<int, int>> layers;
  for (int stage = 0; stage < count_of(plan.program.stages); ++stage) {
    if (plan.program.stages[stage].cache < 0) continue;
    auto& [tasks, free] = layers.emplace_back(0, kWorkers);
    for (const Worker& worker : plan.workers) {
      std::map<int, Membership> teams;
      for (const int task : worker.tasks) teams[plan.tasks[task].stage] = plan.tasks[task].team;
      if (!teams.contains(stage + distance)) continue;
      ++tasks;
      if (teams.contains(stage)) free = std::min(free, teams[stage].member);
    }
  }
  EXPECT_EQ(layers.size(), 3);
  return layers;
}

TEST(FreeMembers, ASmallMatmulTakesOneMoreTileATaskToMakeRoom) {
  // 512 tiles, at five a task and not four, leave 29 workers for 8 teams.
  EXPECT_THAT(beside_attention(plan_of(1024, 16, 8), -1), Each(Pair(103, 3)));
  EXPECT_THAT(beside_attention(plan_of(1024, 16, 8, {.free_members = 0}), -1), Each(Pair(128, 0)));
}

TEST(FreeMembers, NoRoomIsMadeForMoreThanATeamHas) {
  const Plan usual = plan_of(512, 4, 2);
  EXPECT_THAT(beside_attention(usual, -1), Each(Pair(64, ::testing::Ge(16))));
  const auto has_cache = [](const Stage& stage) { return stage.cache >= 0; };
  const int attention = std::ranges::find_if(usual.program.stages, has_cache)->body;
  EXPECT_THAT(beside_attention(with_tuning(usual, {.members = {{attention, 1}}}), -1),
              Each(Pair(128, kWorkers)));
}

TEST(FreeMembers, ALargeMatmulAndTheOneAfterAttentionKeepTheirTasks) {
  EXPECT_THAT(beside_attention(plan_of(4096, 32, 8), -1), Each(Pair(128, 0)));
  EXPECT_THAT(beside_attention(plan_of(1024, 16, 8), 1), Each(Pair(128, 0)));
}

TEST(FreeMembers, WorkersThatAreLeftOverAnywayAreThoseThatMerge) {
  const Plan plan = plan_of(2048, 32, 4);
  for (const int distance : {-1, 1}) EXPECT_THAT(beside_attention(plan, distance), Each(Pair(128, 1)));
}

}  // namespace
}  // namespace onekernel::testing
