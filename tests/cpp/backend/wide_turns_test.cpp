// Chunks of prompts take turns with the steps of other sequences, and their sequences may leave at any time.
#include <gmock/gmock.h>

#include "backend/jobs.h"
#include "backend/wide_subjects.h"
#include "support/random.h"

namespace onekernel::testing {
namespace {

Sequence read_only(int wide) {
  return {.given = wide + 1, .prompt_length = wide + 1, .end = wide + 1, .wide = wide};
}

TEST(Wide, SequencesKeepTheirBitsAmongChunksWithLatePagesAndPreemption) {
  const WideSubject& subject = wide_subjects().decoder;
  const WideRun run(subject, kWidePlotTokens);
  const int vocabulary = vocabulary_of(subject.plan());
  Random random(1);
  std::vector<Job> jobs(wide_scaled(4, 24));
  for (int i = 0; i < count_of(jobs); ++i) {
    const auto length = i % 2 == 0 ? random.between(1, 9) : random.between(65, wide_scaled(70, 1100));
    const auto first = run.ids().begin() + i;
    jobs[i] = {.prompt = {first, first + length},
               .new_tokens = wide_scaled(i % 2 == 0 ? 5 : 2, 40),
               .sampling = {.seed = 1, .temperature = 1, .masked = i % 3 == 2 ? 1 : 0, .logprobs = 0},
               .wide = run.backend().wide_positions(static_cast<int>(length))};
    ASSERT_EQ(jobs[i].wide > 0, i % 2 == 1);
  }
  const auto results = [&](Habits habits) {
    habits.pages = kWideSequences * count_of(run.pages());
    return run_jobs(run.backend(), vocabulary, jobs, habits);
  };
  const std::vector<Result> alone = results({.seats = 1});
  EXPECT_EQ(results({.seats = 4}), alone);
  for (int seed = 0; seed < wide_scaled(1, 4); ++seed)
    EXPECT_EQ(results({.seats = 3,
                       .patience = 20,
                       .stingy = seed % 2 == 0,
                       .leave_one_in = wide_scaled(8, 100),
                       .seed = static_cast<std::uint64_t>(seed)}),
              alone);
}

TEST(Wide, ChunksAndStepsTakeTurns) {
  const WideSubject& subject = wide_subjects().decoder;
  const WideRun run(subject, kWidePlotTokens);
  Backend& backend = run.backend();
  const int wide = subject.tokens - kPagePositions;
  backend.enter(0, {.given = 1, .prompt_length = 1, .end = subject.tokens}, std::span(run.ids()).first(1),
                run.pages(0));
  std::vector<Report> reports;
  while (reports.empty()) ASSERT_TRUE(backend.poll(reports));
  backend.enter(1, read_only(wide), std::span(run.ids()).first(wide + 1), run.pages(1));
  const auto has_ended = [](const Report& report) { return report.ending != Ending::none; };
  while (std::ranges::none_of(reports, has_ended)) ASSERT_TRUE(backend.poll(reports));
  EXPECT_EQ(std::ranges::find_if(reports, has_ended)->seat, 1) << "the prompt waited for the other's end";
  int chunks = 0;
  for (int i = 1; i < count_of(reports); ++i) {
    if (reports[i].seat == 0 || reports[i].cached > wide) continue;
    ++chunks;
    EXPECT_EQ(reports[i - 1].seat, 0) << "no step ran before the chunk up to " << reports[i].cached;
  }
  EXPECT_EQ(chunks, ceil_div(wide, kWidePlotTokens));
}

TEST(Wide, ASequenceLeavesBeforeDuringOrBetweenItsChunks) {
  WideRun run(wide_subjects().decoder);
  Backend& backend = run.backend();
  constexpr int kWide = 32;
  std::vector<Report> reports;
  const auto enter = [&](int pages) {
    reports.clear();
    backend.enter(1, read_only(kWide), std::span(run.ids()).first(kWide + 1), run.pages().first(pages));
  };
  // With how many positions.
  const auto leave = [&] {
    backend.leave(1);
    for (const Report& report : drain(backend)) reports.push_back(report);
    EXPECT_EQ(std::ranges::count(reports, Ending::left, &Report::ending), 1);
    return !reports.empty() && reports.back().ending == Ending::left ? reports.back().cached : -1;
  };
  enter(3);
  EXPECT_EQ(leave(), 0);
  EXPECT_EQ(backend.launches(), 0);
  // Its first chunk or its last is under way, or has ended.
  for (const int pages : {1, 2}) {
    for (const bool waits : {false, true}) {
      enter(pages);
      while (backend.poll(reports) && waits) {
      }
      EXPECT_EQ(leave(), pages * kPagePositions);
    }
  }
  // What it left in its pages is good.
  const WideRun::Rows after_leaving = run.probe({2});
  WideRun fresh(wide_subjects().decoder);
  fresh.fill(0, kWide);
  EXPECT_TRUE(fresh.probe({2}) == after_leaving);
}

}  // namespace
}  // namespace onekernel::testing
