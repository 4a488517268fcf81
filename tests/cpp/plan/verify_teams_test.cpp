// The verifier on teams, whose members share their regions and wait for each other.
#include <gtest/gtest.h>

#include "onekernel/error.h"
#include "plan/verify.h"
#include "support/errors.h"

namespace onekernel::testing {
namespace {

// A team of three on workers 0 to 2 writes "a". On worker 3 are a task that reads it, and then one that reads
// nothing.
class Teams : public ::testing::Test {
 protected:
  Teams() {
    constexpr std::int64_t kBytes = 4096;
    plan.layout = {.polled_offset = 3 * kBytes, .bytes = 3 * kBytes};
    plan.program.bodies.resize(1);
    for (int stage = 0; stage < 3; ++stage) {
      const std::string name(1, "abc"[stage]);
      plan.program.tensors.push_back({.name = name, .columns = 8});
      plan.program.stages.push_back({.name = name, .output = stage});
      plan.layout.buffers.push_back({stage * kBytes, kBytes});
      for (int member = 0, members = stage == 0 ? 3 : 1; member < members; ++member)
        plan.tasks.push_back(
            {.stage = stage, .columns = {0, 8}, .writes = {{stage, {0, 8}}}, .team = {member, members}});
    }
    plan.events = {{HandOff::counted, {0, 1, 2}}};
    plan.tasks[3].reads = {{0, {2, 4}}};
    plan.tasks[3].waits = {0};
    plan.workers = {{{0}}, {{1}}, {{2}}, {{3, 4}}};
  }

  [[nodiscard]] ::testing::AssertionResult refused(std::string_view cause) const {
    return throws<InternalError>([&] { verify(plan); }, cause);
  }

  Plan plan{.target = cpu_target(4)};
};

TEST_F(Teams, MayShareAWrite) { EXPECT_NO_THROW(verify(plan)); }

TEST_F(Teams, AreTheOnlyOnesWhoMay) {
  plan.tasks[2].team = {};
  plan.tasks[0].team.members = plan.tasks[1].team.members = 2;
  EXPECT_TRUE(refused("both write column 0 of a"));
}

TEST_F(Teams, MustShareAllOfAWriteOrNone) {
  plan.tasks[2].writes[0].columns = {4, 8};
  EXPECT_TRUE(refused("both write column 4 of a"));
}

TEST_F(Teams, MustHaveTheSameRegions) {
  plan.tasks[2].writes.clear();
  plan.events[0].producers = {0, 1};
  EXPECT_TRUE(refused("task 2 (a, columns 0-8, member 2) has other regions"));
}

TEST_F(Teams, MustBeWaitedForInFull) {
  for (int member = 0; member < 3; ++member) {
    plan.events[0].producers = {(member + 1) % 3, (member + 2) % 3};
    EXPECT_TRUE(refused("reads a but does not wait for task " + std::to_string(member)));
  }
}

TEST_F(Teams, MustBeWhole) {
  const Plan good = plan;
  for (const auto& [task, team] : {std::pair{1, Membership{1, 4}},
                                   {2, {1, 3}},
                                   {2, {3, 3}},
                                   {4, {0, 2}},
                                   {4, {0, 0}},
                                   {4, {-1, 1}},
                                   {3, {1, 2}}}) {
    plan = good;
    plan.tasks[task].team = team;
    EXPECT_TRUE(refused("its team is not whole")) << task << ": " << team.member << " of " << team.members;
  }
  plan = good;
  plan.tasks[1].columns = {0, 4};
  EXPECT_TRUE(refused("its team is not whole"));
}

TEST_F(Teams, CannotHaveTwoMembersOnOneWorker) {
  plan.workers = {{{0, 2}}, {{1}}, {{3, 4}}};
  EXPECT_TRUE(refused("task 2 (a, columns 0-8, member 2) comes after a task of the same stage"));
}

TEST_F(Teams, CannotHaveAMemberThatWaitsForAnother) {
  plan.events.push_back({HandOff::counted, {0}});
  plan.tasks[1].waits = {1};
  EXPECT_TRUE(refused("task 1 (a, columns 0-8, member 1) comes after"));
}

TEST_F(Teams, CannotHaveAMemberBehindALaterStage) {
  plan.workers = {{{0}}, {{4, 1}}, {{2}}, {{3}}};
  EXPECT_TRUE(refused("task 1 (a, columns 0-8, member 1) comes after"));
}

}  // namespace
}  // namespace onekernel::testing
