// The verifier on who waits for whom.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/util.h"
#include "onekernel/error.h"
#include "plan/small_plan.h"
#include "plan/verify.h"
#include "support/errors.h"

namespace onekernel::testing {
namespace {

::testing::AssertionResult refused(const Plan& plan, std::string_view cause) {
  return throws<InternalError>([&] { verify(plan); }, cause);
}

// Task i writes tensor i on worker i. Task 1 reads tensor 0, and task 2 reads both but waits only for task 1.
Plan chain(bool first_polled, bool second_polled) {
  constexpr std::int64_t kBytes = 4096;
  const auto hand_off = [](bool polled) { return polled ? HandOff::polled : HandOff::counted; };
  Plan plan{.target = cpu_target(3),
            .layout = {.polled_offset = 3 * kBytes, .twin_distance = 3 * kBytes, .bytes = 9 * kBytes}};
  plan.events = {{hand_off(first_polled), {0}}, {hand_off(second_polled), {1}}};
  plan.program.bodies.resize(1);
  for (const bool polled : {first_polled, second_polled, false}) {
    const int index = count_of(plan.tasks);
    const std::string name(1, "abc"[index]);
    plan.program.tensors.push_back({.name = name, .columns = 8});
    plan.program.stages.push_back({.name = name, .output = index});
    plan.layout.buffers.push_back({(index + (polled ? 3 : 0)) * kBytes, kBytes, polled});
    plan.tasks.push_back({.stage = index, .columns = {0, 8}, .writes = {{index, {0, 8}}}});
    for (int earlier = 0; earlier < index; ++earlier) plan.tasks[index].reads.push_back({earlier, {0, 8}});
    if (index > 0) plan.tasks[index].waits = {index - 1};
    plan.workers.push_back({{index}});
  }
  return plan;
}

TEST(Verifier, FollowsOrderThroughOtherTasks) {
  EXPECT_NO_THROW(verify(chain(false, false)));
  EXPECT_NO_THROW(verify(chain(true, false)));
  EXPECT_NO_THROW(verify(chain(true, true)));
}

TEST(Verifier, KnowsThatAPolledHandOffMakesNothingElseVisible) {
  Plan plan = chain(false, true);
  EXPECT_TRUE(refused(plan, "task 2 (c, columns 0-8) reads a but no counted event leads from task 0"));
  plan.tasks[2].waits.push_back(0);
  EXPECT_NO_THROW(verify(plan));
}

TEST(Verifier, KnowsThatACountedHandOffPassesOnOnlyWhatItsProducersCouldSee) {
  Plan plan = chain(true, false);
  plan.program.tensors.push_back({.name = "beside", .columns = 8});
  plan.layout.buffers.push_back({0, 4096});
  plan.tasks[0].writes.push_back({3, {0, 8}});
  ASSERT_NO_THROW(verify(plan));
  plan.tasks[2].reads.push_back({3, {0, 8}});
  EXPECT_TRUE(refused(plan, "reads beside but no counted event"));
}

TEST(Verifier, TakesAWorkersOwnOrderAsAHandOff) {
  Plan plan = chain(false, false);
  for (Task& task : plan.tasks) task.waits.clear();
  plan.workers = {{{0, 1, 2}}};
  EXPECT_NO_THROW(verify(plan));
  plan.workers = {{{1, 0, 2}}};
  EXPECT_TRUE(refused(plan, "reads a but does not wait for task 0"));
}

TEST(Verifier, RefusesAPolledWaitWithoutPolledData) {
  Plan plan = chain(true, true);
  plan.tasks[2].reads.pop_back();
  EXPECT_TRUE(refused(plan, "polls for task 1"));
}

TEST(Verifier, RefusesATaskThatReadsItsOwnWrite) {
  Plan plan = chain(false, false);
  plan.tasks[1].reads.push_back({1, {0, 1}});
  EXPECT_TRUE(refused(plan, "reads b but does not wait for task 1"));
}

TEST(Verifier, NamesTasksInACycleOfEventsAndNotThoseBehindIt) {
  Plan plan = chain(false, false);
  plan.tasks[0].waits = {1};
  std::ranges::reverse(plan.workers);
  EXPECT_TRUE(refused(plan, "task 1 (b, columns 0-8) waits in a cycle, for task 0"));
}

TEST(Verifier, RefusesACycleThroughAWorkersOrder) {
  Plan plan = chain(false, false);
  plan.workers = {{{2, 0}}, {{1}}};
  EXPECT_TRUE(refused(plan, "waits in a cycle"));
}

TEST(Verifier, RefusesATaskOnNoWorkerOrOnTwo) {
  Plan plan = chain(false, false);
  plan.workers[0].tasks = {0, 2};
  EXPECT_TRUE(refused(plan, "task 2 (c, columns 0-8) is placed twice"));
  plan.workers = {{{0, 1}}};
  EXPECT_TRUE(refused(plan, "task 2 (c, columns 0-8) is on no worker"));
  plan.workers = {{{0}}, {{1}}, {{2}}, {}};
  EXPECT_TRUE(refused(plan, "4 workers but the target has 3"));
}

// A search of the plan's edges, as a second opinion on the vector clocks.
bool precedes(const Plan& plan, int first, int second, bool counted_only) {
  std::vector<bool> reached(plan.tasks.size());
  for (std::vector<int> open{second}; !open.empty();) {
    const int task = open.back();
    open.pop_back();
    const auto reach = [&](int other) {
      if (!reached[other]) open.push_back(other);
      reached[other] = true;
    };
    for (const Worker& worker : plan.workers)
      if (const auto at = std::ranges::find(worker.tasks, task); at != worker.tasks.end())
        std::for_each(worker.tasks.begin(), at, reach);
    for (const int event : plan.tasks[task].waits)
      if (!counted_only || plan.events[event].hand_off == HandOff::counted)
        std::ranges::for_each(plan.events[event].producers, reach);
  }
  return reached[first];
}

bool is_safe(const Plan& plan) {
  for (int reader = 0; reader < count_of(plan.tasks); ++reader)
    for (const Region& read : plan.tasks[reader].reads)
      for (int writer = 0; writer < count_of(plan.tasks); ++writer)
        for (const Region& write : plan.tasks[writer].writes)
          if (!read.earlier_steps && read.tensor == write.tensor && read.columns.begin < write.columns.end &&
              write.columns.begin < read.columns.end &&
              !precedes(plan, writer, reader, !plan.layout.buffers[read.tensor].polled))
            return false;
  return true;
}

// Some removals are harmless, such as that of a producer on the reader's own worker.
TEST(Verifier, RefusesEverySingleRemovedDependencyThatMatters) {
  for (const Plan& good : {small_plan(), compile(decoder_graph({.layers = 1}), cpu_target(3), 1)}) {
    int harmful = 0;
    int harmless = 0;
    for (int task = 0; task < count_of(good.tasks); ++task) {
      for (int wait = 0; wait < count_of(good.tasks[task].waits); ++wait) {
        const Event& event = good.events[good.tasks[task].waits[wait]];
        for (const int producer : event.producers) {
          Plan plan = good;
          plan.tasks[task].waits[wait] = count_of(plan.events);
          std::erase(plan.events.emplace_back(event).producers, producer);
          if (is_safe(plan)) {
            ++harmless;
            EXPECT_NO_THROW(verify(plan));
          } else {
            ++harmful;
            EXPECT_TRUE(refused(plan, " reads ")) << producer << " before " << task;
          }
        }
      }
    }
    EXPECT_GT(harmless, 0);
    EXPECT_GT(harmful, harmless);
  }
}

}  // namespace
}  // namespace onekernel::testing
