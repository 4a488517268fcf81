// The verifier on tasks whose weights a route chooses.
#include <gtest/gtest.h>

#include "compiler/compile.h"
#include "onekernel/error.h"
#include "plan/verify.h"
#include "support/errors.h"
#include "support/harness.h"
#include "support/mixture.h"

namespace onekernel::testing {
namespace {

class Routes : public ::testing::Test {
 protected:
  Stage& stage(std::string_view name) { return *std::ranges::find(plan.program.stages, name, &Stage::name); }
  ops::Experts& experts(std::string_view name) {
    return std::get<ops::Experts>(plan.program.bodies[stage(name).body].anchor);
  }
  bool is_of(int task, std::string_view name) {
    return plan.program.stages[plan.tasks[task].stage].name == name;
  }
  Load& load(int worker, std::string_view name) {
    return *std::ranges::find_if(plan.workers[worker].loads,
                                 [&](const Load& own) { return is_of(own.task, name); });
  }
  [[nodiscard]] ::testing::AssertionResult refused(std::string_view cause) const {
    return throws<InternalError>([&] { verify(plan); }, cause);
  }

  Plan plan = compile(mixture_graph(), gpu_target(2), 1);
};

TEST_F(Routes, MustComeFromARoute) {
  stage("layers.0.down").route = stage("layers.0.gate_up").output;
  EXPECT_TRUE(refused("has no route among its matrix's experts"));
}

TEST_F(Routes, MustStayAmongTheExperts) {
  ++std::get<ops::Route>(plan.program.bodies[stage("layers.0.route").body].anchor).experts;
  EXPECT_TRUE(refused("has no route among its matrix's experts"));
}

TEST_F(Routes, MustBeTheOnesThatTheTasksRead) {
  stage("layers.1.gate_up").route = stage("layers.0.route").output;
  EXPECT_TRUE(refused("does not read its route"));
}

TEST_F(Routes, MustBeOpenedBeforeTheirWeightsLoad) {
  load(0, "layers.1.gate_up").opens_route = false;
  EXPECT_TRUE(refused("does not follow that task's route"));
  load(1, "layers.1.gate_up").opens_route = experts("layers.1.gate_up").opens_route = false;
  EXPECT_TRUE(refused("would get the weights of another route"));
}

TEST_F(Routes, MustLeaveRoomForTheLastExpert) {
  ++experts("layers.0.down").experts;
  EXPECT_TRUE(refused("leaves its matrix"));
}

TEST_F(Routes, MustGiveEachWorkerItsOwnShare) {
  std::swap(plan.workers[0], plan.workers[1]);
  EXPECT_TRUE(refused("is not its worker's member of a team of all"));
}

TEST_F(Routes, CannotBeScouted) {
  plan.scout_slots = 1;
  EXPECT_TRUE(refused("cannot follow routes"));
}

}  // namespace
}  // namespace onekernel::testing
