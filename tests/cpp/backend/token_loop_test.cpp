// What starts, holds up and ends a sequence.
#include <gmock/gmock.h>

#include "backend/jobs.h"
#include "backend/subjects.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int kLongest = 1 << 16;

// What the counter chooses after `prompt`.
std::vector<int> counted_on(const std::vector<int>& prompt, int count) {
  std::vector<int> tokens;
  for (int position = count_of(prompt) - 1, id = prompt.back(); count_of(tokens) < count; ++position)
    tokens.push_back(id = (id + position + 1) % kCounterIds);
  return tokens;
}

std::vector<int> tokens_in(const std::vector<Report>& reports, int seat = 0) {
  std::vector<int> tokens;
  for (const Report& report : reports)
    if (report.seat == seat && report.token != kNoToken) tokens.push_back(report.token);
  return tokens;
}

// The graph has no cache, so any page will do.
std::vector<int> any_pages(int count = kLongest / kPagePositions) { return std::vector<int>(count); }

std::vector<unsigned> only(int id) {
  std::vector<unsigned> mask(ceil_div(kCounterIds, 32));
  mask[id / 32] = 1U << id % 32;
  return mask;
}

class TokenLoop : public OnBackend {
 protected:
  void enter(int seat, int id, int new_tokens, const Sampling& sampling = {},
             const std::vector<int>& pages = any_pages()) {
    backend->enter(seat, {.given = 1, .prompt_length = 1, .end = 1 + new_tokens, .sampling = sampling},
                   std::array{id}, pages);
  }
  Result run(const Job& job) { return run_jobs(*backend, kCounterIds, {job}, {.pages = 8})[0]; }

  std::unique_ptr<Backend> backend =
      make(subjects().counter, SeededWeights(subjects().counter.graph, 0), 1, {kMaxSeats, kLongest});
};
INSTANTIATE_TEST_SUITE_P(, TokenLoop, both_devices(), device_name);

TEST_P(TokenLoop, ReadsThePromptAndThenFeedsBackEachChoiceInOneLaunch) {
  int launches = 0;
  for (const int length : {1, 15, 16, 17, 33}) {
    const std::vector<int> prompt(length, 7);
    EXPECT_EQ(run({prompt, 4}), (Result{.tokens = counted_on(prompt, 4), .ending = Ending::length}))
        << length;
    EXPECT_EQ(backend->launches(), ++launches);
  }
}

TEST_P(TokenLoop, RunsOnlyThePromptWithoutNewTokens) {
  EXPECT_EQ(run({{1, 2, 3}, 0}), (Result{.ending = Ending::length}));
}

TEST_P(TokenLoop, YieldsAStopIdAndEndsThere) {
  const std::vector<int> tokens = counted_on({5}, 3);
  std::vector<int> stop_ids(kMaxStopIds, 0);
  stop_ids.back() = tokens.back();
  for (const int most : {3, 9})
    EXPECT_EQ(run({.prompt = {5}, .new_tokens = most, .stop_ids = stop_ids}),
              (Result{.tokens = tokens, .ending = Ending::stop}));
}

TEST_P(TokenLoop, IgnoresStopIdsInThePromptAndPastTheirCount) {
  const std::vector<int> prompt{40, 40};
  const std::vector<int> tokens = counted_on(prompt, 3);
  backend->enter(0, {.given = 2, .prompt_length = 2, .end = 5, .stop_count = 1, .stop_ids = {40, tokens[0]}},
                 prompt, any_pages());
  const std::vector<Report> reports = drain(*backend);
  EXPECT_EQ(tokens_in(reports), tokens);
  EXPECT_EQ(reports.back().ending, Ending::length);
}

TEST_P(TokenLoop, WaitsAtTheEndOfItsPagesUntilItGetsMore) {
  enter(0, 3, 20, {}, {});
  EXPECT_THAT(drain(*backend), IsEmpty());
  backend->grant(0, any_pages(1));
  std::vector<Report> reports = drain(*backend);
  EXPECT_EQ(tokens_in(reports), counted_on({3}, kPagePositions));
  backend->grant(0, any_pages(2));
  while (backend->poll(reports)) {
  }
  EXPECT_EQ(tokens_in(reports), counted_on({3}, 20));
}

TEST_P(TokenLoop, ASequenceThatIsAskedToLeaveReportsOneEndingAndOthersGoOn) {
  enter(0, 1, kLongest - 1);
  enter(63, 2, 40);
  std::vector<Report> reports;
  while (reports.empty()) backend->poll(reports);
  backend->leave(0);
  while (backend->poll(reports)) backend->leave(0);
  EXPECT_EQ(tokens_in(reports, 63), counted_on({2}, 40));
  std::erase_if(reports, [](const Report& report) { return report.seat != 0; });
  EXPECT_EQ(reports.back().ending, Ending::left);
  EXPECT_EQ(reports.back().cached, count_of(reports) - 1);
  EXPECT_EQ(tokens_in(reports), counted_on({1}, count_of(reports) - 1));
}

TEST_P(TokenLoop, ASequenceThatLeavesBeforeItStartsRunsNoStep) {
  enter(0, 1, 9);
  backend->leave(0);
  EXPECT_THAT(drain(*backend), ElementsAre(::testing::FieldsAre(0, 0, kNoToken, Ending::left,
                                                                ::testing::Eq(std::nullopt), 0, 0, false)));
}

TEST_P(TokenLoop, AWishToLeaveThatComesTooLateDoesNotHitTheSeatsNextSequence) {
  enter(0, 1, 2);
  std::vector<Report> reports;
  backend->poll(reports);
  look_away();
  backend->leave(0);
  while (backend->poll(reports)) {
  }
  EXPECT_EQ(std::ranges::count(reports, Ending::none, &Report::ending), count_of(reports) - 1);
  EXPECT_EQ(run({{4}, 3}).tokens, counted_on({4}, 3));
}

TEST_P(TokenLoop, LosesNoReportWhenTheHostFallsAWholeRingBehind) {
  const int count = scaled(kReports + 300, 10 * kReports) / kMaxWidth;
  for (int seat = 0; seat < kMaxWidth; ++seat) enter(seat, seat, count);
  std::vector<Report> reports;
  while (backend->poll(reports)) look_away();
  for (int seat = 0; seat < kMaxWidth; ++seat) EXPECT_EQ(tokens_in(reports, seat), counted_on({seat}, count));
  EXPECT_EQ(backend->launches() > 1, GetParam() == Device::gpu);
}

TEST_P(TokenLoop, AMaskMayComeEarlyOrLateAndOneThatNeverComesHoldsUpNobodyElse) {
  enter(0, 1, 9, {.masked = 1});
  backend->allow(0, 1, only(60));
  enter(1, 2, 9, {.masked = 1});
  enter(2, 3, 9);
  const std::vector<Report> reports = drain(*backend);
  EXPECT_THAT(tokens_in(reports, 0), ElementsAre(60));
  EXPECT_THAT(tokens_in(reports, 1), IsEmpty());
  EXPECT_EQ(tokens_in(reports, 2), counted_on({3}, 9));

  backend->allow(0, 2, only(31));
  EXPECT_THAT(drain(*backend), ElementsAre(::testing::FieldsAre(0, 2, 31, Ending::none,
                                                                ::testing::Eq(std::nullopt), 2, 0, false)));
  backend->leave(1);
  EXPECT_THAT(drain(*backend), ElementsAre(::testing::FieldsAre(1, 0, kNoToken, Ending::left,
                                                                ::testing::Eq(std::nullopt), 0, 0, false)));
}

TEST_P(TokenLoop, ASeatsLastMaskDoesNotServeItsNextSequence) {
  enter(0, 1, 1, {.masked = 1});
  backend->allow(0, 1, only(7));
  EXPECT_THAT(tokens_in(drain(*backend)), ElementsAre(7));
  enter(0, 1, 1, {.masked = 1});
  EXPECT_THAT(drain(*backend), IsEmpty());
}

TEST_P(TokenLoop, ABackEndCanBeDestroyedWhileItRuns) {
  enter(0, 1, kLongest - 1);
  std::vector<Report> reports;
  while (reports.empty()) backend->poll(reports);
  backend.reset();
  backend = make(subjects().counter, SeededWeights(subjects().counter.graph, 0), 8, {kMaxSeats});
  EXPECT_EQ(run({{4}, 3}).tokens, counted_on({4}, 3));
}

}  // namespace
}  // namespace onekernel::testing
