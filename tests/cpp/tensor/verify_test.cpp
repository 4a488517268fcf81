// What the verifier of tensor plans refuses.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "onekernel/error.h"
#include "sketch.h"
#include "support/errors.h"
#include "tensor/plan/verify.h"

namespace onekernel::tensor {
namespace {

using testing::throws;

TEST(TensorPlans, TheVerifierRefusesDamage) {
  Sketch graph;
  graph.out(graph.linear(graph.linear(graph.linear(graph.in({1, 512}), 64), 64), 64));
  const Plan good = compile(graph, {"sm_90", 4}, {.grain = 0.01});
  const auto refuses = [&](std::string_view cause, const std::function<void(Plan&)>& damage) {
    Plan plan = good;
    damage(plan);
    return throws<InternalError>([&] { verify(plan); }, cause);
  };
  EXPECT_TRUE(refuses("does not wait for", [](Plan& p) { p.tasks.back().waits.clear(); }));
  EXPECT_TRUE(refuses("too early", [](Plan& p) { p.offsets.back() = p.offsets.end()[-2]; }));
  EXPECT_TRUE(refuses("outside the workspace", [](Plan& p) { p.workspace_bytes = 8; }));
  EXPECT_TRUE(refuses("leave 1 elements out", [](Plan& p) { --p.tasks[0].columns.end; }));
  EXPECT_TRUE(refuses("overlaps", [](Plan& p) { ++p.tasks[0].columns.end; }));
  EXPECT_TRUE(refuses("in no tensor", [](Plan& p) { p.tasks[0].writes[0].columns.end = 65; }));
  EXPECT_TRUE(refuses("waits in a cycle", [](Plan& p) { std::ranges::reverse(p.workers[0].tasks); }));
  EXPECT_TRUE(refuses("is polled", [](Plan& p) { p.events[0].hand_off = HandOff::polled; }));
}

}  // namespace
}  // namespace onekernel::tensor
