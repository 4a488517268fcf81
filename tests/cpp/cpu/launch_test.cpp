#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "base/util.h"
#include "cpu/toy_decoder.h"
#include "onekernel/error.h"

namespace onekernel::cpu {
namespace {

constexpr int kNewTokens = 12;

class LaunchTest : public ::testing::Test {
 protected:
  // Whatever a test did to the back end, it still gives the same tokens.
  void TearDown() override { EXPECT_EQ(toy.generate(prompt, kNewTokens), want); }

  // Runs the launch, and calls `third` for the third token.
  Ids run(const std::function<bool()>& third = [] { return true; }) {
    Ids tokens;
    launch.on_token = [&](std::int32_t token) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      tokens.push_back(token);
      return tokens.size() != 3 || third();
    };
    toy.backend->run(launch);
    return tokens;
  }

  [[nodiscard]] Ids first(int count) const { return {want.begin(), want.begin() + count}; }

  std::thread::id caller = std::this_thread::get_id();
  Toy toy{toy_plan(cpu_target(2))};
  Ids prompt = toy_prompt(19);
  Ids want = toy.generate(prompt, kNewTokens);
  Launch launch = toy.launch(prompt, kNewTokens);
};

TEST_F(LaunchTest, EachTokenIsTheLargestLogitAfterThoseBeforeIt) {
  ASSERT_EQ(count_of(want), kNewTokens);
  Ids all = prompt;
  all.insert(all.end(), want.begin(), want.end());
  const std::vector<float> logits = toy.logits(all, {16});
  for (int i = 0; i < kNewTokens; ++i) {
    const auto row = logits.begin() + (std::ssize(prompt) - 1 + i) * kToyVocabulary;
    EXPECT_EQ(want[i], std::max_element(row, row + kToyVocabulary) - row);
  }
}

TEST_F(LaunchTest, AStopIdIsTheLastToken) {
  launch.request.stop_ids = {kToyVocabulary, want[4]};
  EXPECT_EQ(run(), Ids(want.begin(), std::ranges::find(want, want[4]) + 1));
}

TEST_F(LaunchTest, EndsWhenTheCallbackSaysSo) {
  EXPECT_EQ(run([] { return false; }), first(3));
}

TEST_F(LaunchTest, PassesOnWhatTheCallbackThrows) {
  EXPECT_THROW(run([]() -> bool { throw std::domain_error("enough"); }), std::domain_error);
}

TEST_F(LaunchTest, EndsWithinAStepOfAStopFromAnotherThread) {
  std::stop_source source;
  launch.stop = source.get_token();
  const auto stop = [&] {
    std::thread([&] { source.request_stop(); }).join();
    return true;
  };
  EXPECT_EQ(run(stop), first(3));
}

TEST_F(LaunchTest, AStopHoldsInThePromptToo) {
  const int logits = toy.plan->program.outputs.at(kLogits);
  const std::vector<float> before = toy.backend->read(logits, {0, 1});
  std::stop_source source;
  source.request_stop();
  launch.stop = source.get_token();
  EXPECT_EQ(run(), Ids{});
  EXPECT_TRUE(toy.backend->read(logits, {0, 1}) == before);
}

TEST_F(LaunchTest, ATraceShowsEveryTaskAfterItsProducersAndChangesNoToken) {
  std::vector<TaskTimes> trace;
  launch.trace = &trace;
  EXPECT_EQ(run(), want);
  const Plan& plan = *toy.plan;
  ASSERT_EQ(trace.size(), plan.tasks.size());
  for (const Worker& worker : plan.workers) {
    std::int64_t clock = 1;
    for (const int task : worker.tasks) {
      const TaskTimes& times = trace[task];
      EXPECT_TRUE(clock <= times.started && times.started <= times.inputs_ready &&
                  times.inputs_ready <= times.finished);
      clock = times.finished;
      for (const int event : plan.tasks[task].waits)
        for (const int producer : plan.events[event].producers)
          EXPECT_LE(trace[producer].finished, times.inputs_ready);
    }
  }
}

TEST_F(LaunchTest, APlainReadStaysInsideThePlansMemory) {
  EXPECT_GT(toy.backend->plain_read_seconds(toy.plan->layout.bytes), 0);
  EXPECT_THROW(toy.backend->plain_read_seconds(toy.plan->layout.bytes + 1), InternalError);
}

TEST_F(LaunchTest, TwoBackEndsRunOnePlanAtOnce) {
  Ids other;
  std::thread thread([&] { other = Toy(toy.plan).generate(prompt, kNewTokens); });
  EXPECT_EQ(run(), want);
  thread.join();
  EXPECT_EQ(other, want);
}

TEST_F(LaunchTest, AForkedProcessGetsAnErrorInsteadOfAHang) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      run();
    } catch (const InputError&) {
      toy.backend.reset();
      _exit(0);
    }
    _exit(1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(CpuBackend, RefusesAWaitThatCanNeverEndAndNamesTheTask) {
  const std::shared_ptr<Plan> plan = toy_plan(cpu_target(2));
  const std::vector<int>& tasks = plan->workers[0].tasks;
  plan->tasks[tasks.front()].waits.push_back(count_of(plan->events));
  plan->events.push_back({.producers = {tasks.back()}});
  try {
    const Toy toy(plan);
    ADD_FAILURE() << "the plan was accepted";
  } catch (const InternalError& error) {
    EXPECT_TRUE(std::string(error.what()).starts_with(describe_task(*plan, tasks.front()))) << error.what();
  }
}

}  // namespace
}  // namespace onekernel::cpu
