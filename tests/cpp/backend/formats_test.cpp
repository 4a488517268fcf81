// Matrices that are not plain give the bits that their weights would as plain ones.
#include <gmock/gmock.h>

#include <cstdlib>

#include "backend/jobs.h"
#include "backend/subjects.h"
#include "backend/wide_subjects.h"
#include "emulator/kernels.h"
#include "support/formats.h"
#include "support/mixture.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

// ONEKERNEL_ALL_FORMATS asks for them all on the emulator too.
std::vector<Graph> graphs_with_formats() {
  std::vector graphs{twins_graph(twin_shapes(false))};
  if (is_emulated() && std::getenv("ONEKERNEL_ALL_FORMATS") == nullptr) return graphs;
  graphs.push_back(twins_graph(twin_shapes(true)));
  for (int seed = 0; seed < 2; ++seed)
    graphs.push_back(with_formats(mixture_graph({.hidden = 296, .inner = 72, .has_attention = true}), seed));
  return graphs;
}

class Formats : public OnBackend {};
INSTANTIATE_TEST_SUITE_P(, Formats, both_devices(), device_name);

TEST_P(Formats, MatchTheOracleInStepsOfAnyWidth) {
  for (const Graph& graph : graphs_with_formats()) {
    const Trial trial{.seed = 3, .tokens = scaled(20, 200)};
    EXPECT_TRUE(matches_oracle(graph, plan_of({graph, 2, 2}, trial.pages()), maker(), trial));
  }
}

TEST_P(Formats, GiveASequenceTheSameBitsInAStepAndInABatch) {
  constexpr int kPages = 256;
  for (const Graph& graph : graphs_with_formats()) {
    const Subject subject{graph, 2, 2};
    const int vocabulary = vocabulary_of(plan_of(subject, 1));
    const auto backend = make(subject, SeededWeights(graph, 4), kPages, {kMaxSeats, 64});
    Random random(4);
    std::vector<Job> jobs(scaled(20, 64));
    for (Job& job : jobs)
      job = {.prompt = random_prompt(random, 1, vocabulary),
             .new_tokens = scaled(1, 40),
             .sampling = {.logprobs = 0}};
    expect_same(run_jobs(*backend, vocabulary, jobs, {.pages = kPages}),
                run_jobs(*backend, vocabulary, jobs, {.seats = kMaxWidth, .pages = kPages}));
  }
}

TEST(Wide, FormatsMatchTheOracle) {
  load_test_driver();
  std::vector<WideSubject> subjects;
  for (const Graph& graph : graphs_with_formats()) subjects.push_back({graph, wide_scaled(32, 544)});
  EXPECT_THAT(wide_faults(subjects), ::testing::Each(""));
}

}  // namespace
}  // namespace onekernel::testing
