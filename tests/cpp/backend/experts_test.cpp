// Experts, whose weights each step chooses.
#include <cstdlib>

#include "backend/jobs.h"
#include "backend/subjects.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

class Mixtures : public OnBackend {
 protected:
  // ONEKERNEL_ALL_MIXTURES asks for them all on the emulator too.
  static std::vector<const Subject*> mixtures() {
    std::vector chosen{&subjects().mixture};
    if (is_real_gpu() || std::getenv("ONEKERNEL_ALL_MIXTURES") != nullptr)
      for (const Subject& subject : subjects().more_mixtures) chosen.push_back(&subject);
    return chosen;
  }
};
INSTANTIATE_TEST_SUITE_P(, Mixtures, both_devices(), device_name);

TEST_P(Mixtures, MatchTheOracleInStepsOfAnyWidth) {
  for (const Subject* subject : mixtures()) {
    const Trial trial{.seed = 2, .tokens = scaled(30, 100)};
    EXPECT_TRUE(matches_oracle(subject->graph, plan_of(*subject, trial.pages()), maker(), trial));
  }
}

TEST_P(Mixtures, GiveASequenceTheSameBitsAloneInAStepAndInABatch) {
  constexpr int kPages = 1024;
  for (const Subject* subject : mixtures()) {
    const int vocabulary = vocabulary_of(plan_of(*subject, 1));
    const auto backend = make(*subject, SeededWeights(subject->graph, 4), kPages, {kMaxSeats, 128});
    Random random(4);
    std::vector<Job> jobs(scaled(35, 64));
    for (Job& job : jobs)
      job = {.prompt = random_prompt(random, random.between(1, scaled(1, 40)), vocabulary),
             .new_tokens = static_cast<int>(random.between(1, scaled(1, 40))),
             .sampling = {.logprobs = 0}};
    const std::vector<Result> together = run_jobs(*backend, vocabulary, jobs, {.pages = kPages});
    expect_same(together, run_jobs(*backend, vocabulary, jobs, {.seats = kMaxWidth, .pages = kPages}));
    jobs.resize(scaled(3, 64));
    expect_same(together, run_jobs(*backend, vocabulary, jobs, {.seats = 1, .pages = kPages}));
  }
}

}  // namespace
}  // namespace onekernel::testing
