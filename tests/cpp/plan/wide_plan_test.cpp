#include "plan/wide_plan.h"

#include <gtest/gtest.h>

#include "compiler/compile.h"
#include "onekernel/error.h"
#include "support/decoder.h"
#include "support/errors.h"
#include "support/harness.h"

namespace onekernel::testing {
namespace {

Plan with_layers(int layers, const Target& target = gpu_target(), const Tuning& tuning = {}) {
  return compile(decoder_graph({.layers = layers}), target, 4, tuning);
}

TEST(WidePlan, MoreLayersTakeNoMoreMemory) {
  const WidePlan few = with_layers(4).wide;
  const WidePlan many = with_layers(12).wide;
  EXPECT_GT(many.stages.size(), 3 * few.stages.size());
  EXPECT_EQ(many.bytes, few.bytes);
}

TEST(WidePlan, ItEndsWithTheLastCache) {
  const Plan plan = with_layers(2);
  for (const WideStage& stage : plan.wide.stages)
    EXPECT_EQ(stage.only_cache, &stage == &plan.wide.stages.back());
  EXPECT_GE(plan.program.stages[plan.wide.stages.back().stage].cache, 0);
}

TEST(WidePlan, ItsRowsAreWholePlots) {
  EXPECT_EQ(with_layers(1, gpu_target(), {.wide_rows = kWidePlotTokens + 1}).wide.rows, 2 * kWidePlotTokens);
}

TEST(WidePlan, ThereIsNoneWithoutRowsOrEnoughSharedMemory) {
  EXPECT_TRUE(with_layers(1, gpu_target(), {.wide_rows = 0}).wide.stages.empty());
  EXPECT_TRUE(with_layers(1, gpu_target(132, kWideSharedBytes - 1)).wide.stages.empty());
  EXPECT_FALSE(with_layers(1, gpu_target(132, kWideSharedBytes)).wide.stages.empty());
}

TEST(WidePlan, TheVerifierRefusesCorruptedOnes) {
  const Plan plan = with_layers(2);
  ASSERT_NO_THROW(verify(plan.wide, plan.program));
  const auto refuses = [&](const auto& corrupt, std::string_view cause) {
    WidePlan wide = plan.wide;
    corrupt(wide);
    return throws<InternalError>([&] { verify(wide, plan.program); }, cause);
  };
  const auto offset = [&](WidePlan& wide, int i) -> std::int64_t& {
    return wide.offsets[plan.program.stages[wide.stages[i].stage].output];
  };
  EXPECT_TRUE(refuses([](WidePlan& wide) { wide.stages.pop_back(); }, "does not run"));
  for (int i = 0; i + 1 < count_of(plan.wide.stages); ++i) {
    SCOPED_TRACE(i);
    EXPECT_TRUE(refuses([&](WidePlan& wide) { wide.stages.erase(wide.stages.begin() + i); }, "is not there"));
    EXPECT_TRUE(refuses([&](WidePlan& wide) { wide.stages[i].only_cache = true; }, "is not there"));
    EXPECT_TRUE(
        refuses([&](WidePlan& wide) { std::swap(wide.stages[i], wide.stages[i + 1]); }, "is not there"));
    EXPECT_TRUE(refuses([&](WidePlan& wide) { offset(wide, i) = -1; }, "outside its part"));
    EXPECT_TRUE(
        refuses([&](WidePlan& wide) { offset(wide, i) = wide.stats_offset - 1; }, "outside its part"));
    // Each stage here reads the one before.
    if (i == 0) continue;
    EXPECT_TRUE(refuses(
        [&](WidePlan& wide) {
          offset(wide, i) = offset(wide, i - 1);
          wide.stats_offset *= 2;
        },
        "is not there"));
  }
}

}  // namespace
}  // namespace onekernel::testing
