// The watchdog, which only a GPU has.
#include <gmock/gmock.h>

#include "backend/jobs.h"
#include "backend/subjects.h"
#include "onekernel/error.h"
#include "plan/verify.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

using ::testing::HasSubstr;

class Watchdog : public OnBackend {};
INSTANTIATE_TEST_SUITE_P(, Watchdog, ::testing::Values(Device::gpu), device_name);

TEST_P(Watchdog, AWaitThatCanNeverEndNamesItsTaskAndLeavesTheGpuUsable) {
  for (const Subject* subject : {&subjects().decoder, &subjects().counted_decoder}) {
    const SeededWeights weights(subject->graph, 1);
    const Plan good = plan_of(*subject, 2);
    const auto generate = [&](Backend& backend) {
      return run_jobs(backend, vocabulary_of(good), {{{1, 2, 3}, 3, {.temperature = 1}}},
                      {.seats = 1, .pages = 2});
    };
    const auto before = make(*subject, weights, 2);
    const std::vector<Result> expected = generate(*before);

    // No worker runs the first member of the last attention team, so the stage after it waits for ever.
    int lost = 0;
    for (int task = 0; task < count_of(good.tasks); ++task)
      if (good.program.stages[good.tasks[task].stage].cache >= 0 && good.tasks[task].team.member == 0)
        lost = task;
    Plan bad = good;
    for (Worker& worker : bad.workers) std::erase(worker.tasks, lost);
    EXPECT_THROW(verify(bad), InternalError);

    const auto stuck = maker({}, scaled(2, 100))(std::make_shared<const Plan>(bad), weights);
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_THAT([&] { return generate(*stuck); },
                  ::testing::ThrowsMessage<DeviceError>(
                      ::testing::AllOf(HasSubstr(describe_task(good, lost + good.tasks[lost].team.members)),
                                       HasSubstr("of " + good.program.stages[good.tasks[lost].stage].name))));
    EXPECT_EQ(generate(*before), expected);
  }
}

TEST_P(Watchdog, ARouteThatNeverComesFailsTheLaunchAndReadsNothingOutOfBounds) {
  const Subject& subject = subjects().mixture;
  const Plan good = plan_of(subject, 2);
  Plan bad = good;
  for (Worker& worker : bad.workers)
    std::erase_if(worker.tasks, [&](int task) {
      return good.program.stages[good.tasks[task].stage].name == "layers.0.route";
    });
  const auto stuck =
      maker({}, scaled(2, 100))(std::make_shared<const Plan>(bad), SeededWeights(subject.graph, 1));
  EXPECT_THAT([&] { return run_jobs(*stuck, vocabulary_of(good), {{{1, 2, 3}}}, {.seats = 1, .pages = 2}); },
              ::testing::ThrowsMessage<DeviceError>(HasSubstr("layers.0.gate_up")));
}

}  // namespace
}  // namespace onekernel::testing
