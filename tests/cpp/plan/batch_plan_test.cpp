#include "plan/batch_plan.h"

#include <gtest/gtest.h>

#include "compiler/compile.h"
#include "onekernel/error.h"
#include "support/decoder.h"
#include "support/errors.h"
#include "support/harness.h"

namespace onekernel::testing {
namespace {

TEST(BatchPlan, OnlyAGpuWithRoomForItsRingHasOne) {
  const Graph graph = decoder_graph({.layers = 1});
  const Plan plan = compile(graph, gpu_target(), 4);
  EXPECT_TRUE(plan.batch.exists());
  EXPECT_LE(plan.batch.shared_bytes(), plan.target.shared_bytes);
  EXPECT_FALSE(compile(graph, gpu_target(132, 128 << 10), 4).batch.exists());
  EXPECT_FALSE(compile(graph, cpu_target(2), 4).batch.exists());
}

TEST(BatchPlan, TheVerifierRefusesCorruptedOnes) {
  const Plan plan = compile(decoder_graph({.layers = 2}), gpu_target(3), 4);
  const auto refuses = [&](const auto& corrupt, std::string_view cause) {
    Plan changed = plan;
    corrupt(changed);
    return throws<InternalError>([&] { verify(changed.batch, changed.program, changed); }, cause);
  };
  EXPECT_TRUE(refuses([](Plan& p) { --p.batch.bytes; }, "workspace is too small"));
  EXPECT_TRUE(refuses([](Plan& p) { --p.batch.staged_offset; }, "the exchange of"));
  EXPECT_TRUE(refuses([](Plan& p) { std::ranges::reverse(p.workers[0].tasks); }, "not in a later stage"));
  EXPECT_TRUE(refuses([](Plan& p) { p.program.stages.erase(p.program.stages.begin()); }, "is not there"));
  for (const Stage& stage : plan.program.stages)
    EXPECT_TRUE(refuses([&](Plan& p) { p.batch.offsets[stage.output] -= 4096; }, "overlaps")) << stage.name;
}

}  // namespace
}  // namespace onekernel::testing
