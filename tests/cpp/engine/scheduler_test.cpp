// The scheduler on one thread, so that every run is the same.
#include "engine/scheduler.h"

#include "engine/fake_backend.h"
#include "engine/results.h"
#include "support/seeds.h"

namespace onekernel::test {
namespace {

constexpr int kFakeContext = 160;

// About a quarter of the ids, and others at each position.
std::vector<unsigned> mask_after(std::size_t tokens) {
  return {0x11111111U << tokens % 4, 0x88888888U >> tokens % 3};
}

struct Rig {
  Rig(int seats, int pages, std::uint64_t seed = 0, int wide_rows = 0, int context = kFakeContext)
      : placement(fake_placement(seats, context)),
        backend(placement, pages, seed, wide_rows),
        scheduler(backend, seats, {pages}) {}

  void set_short_context(int tokens) { placement.limits.short_context = backend.short_context = tokens; }

  int submit(const Ids& prompt, const SamplingParams& params, bool masked = false, bool reuses = true) {
    Job job = make_job(placement.limits, prompt, params);
    job.sampling.masked = masked ? 1 : 0;
    job.takes_prefix = reuses;
    const int number = count_of(results);
    results.emplace_back();
    is_masked.push_back(masked);
    scheduler.add(number, std::move(job));
    if (masked && gives_masks) scheduler.allow(number, mask_after(0));
    return number;
  }

  bool turn() {
    if (scheduler.has_changed()) scheduler.schedule();
    const bool is_busy = scheduler.poll();
    for (const Update& update : scheduler.take_updates()) {
      Result& result = results[update.request];
      result.add(update);
      if (result.has_ended) endings.push_back(static_cast<int>(update.request));
      if (is_masked[update.request] && gives_masks)
        scheduler.allow(update.request, mask_after(result.token_ids.size()));
    }
    return is_busy || scheduler.has_changed();
  }

  void drain() {
    for (int turns = 0; turn(); ++turns) ASSERT_LT(turns, 1'000'000) << "it never comes to rest";
  }

  Result run(const Ids& prompt, const SamplingParams& params, bool masked = false, bool reuses = true) {
    const int number = submit(prompt, params, masked, reuses);
    drain();
    return results[number];
  }

  Placement placement;
  FakeBackend backend;
  Scheduler scheduler;
  bool gives_masks = true;
  std::vector<Result> results;
  std::vector<bool> is_masked;
  Ids endings;
};

Result by_itself(const Ids& prompt, const SamplingParams& params, bool masked = false) {
  return Rig(1, kFakeContext / kPagePositions).run(prompt, params, masked);
}

TEST(Scheduler, StartsRequestsInOrderAndNoMoreThanItHasSeats) {
  Rig rig(2, 40);
  rig.gives_masks = false;
  for (int i = 0; i < 5; ++i) rig.submit(some_ids(5, i), greedy(1), i < 2);
  rig.drain();
  EXPECT_EQ(rig.scheduler.stats().running, 2);
  EXPECT_EQ(rig.scheduler.stats().waiting, 3);
  rig.scheduler.allow(1, mask_after(0));
  rig.drain();
  EXPECT_EQ(rig.endings, (Ids{1, 2, 3, 4}));
}

TEST(Scheduler, ALongPromptIsNotOvertakenByShortOnes) {
  Rig rig(8, 10);
  rig.submit(some_ids(20, 0), greedy(40));
  rig.submit(some_ids(150, 1), greedy(1));
  for (int i = 2; i < 6; ++i) rig.submit(some_ids(3, i), greedy(1));
  rig.drain();
  // The short ones all end in one step, in the order of their seats' turns.
  ASSERT_EQ(rig.endings.size(), 6U);
  std::sort(rig.endings.begin() + 2, rig.endings.end());
  EXPECT_EQ(rig.endings, (Ids{0, 1, 2, 3, 4, 5}));
}

TEST(Scheduler, ALoneRequestIsOneLaunchThoughTheHostIsHundredsOfStepsLate) {
  Rig rig(64, 100, 0, 0, 1600);
  rig.backend.most_steps = 400;
  // The second finds the pool full of the first one's prefix.
  for (const int seed : {1, 2}) {
    const Result done = rig.run(some_ids(9, seed), greedy(1500));
    EXPECT_EQ(done.token_ids.size(), 1500U);
    EXPECT_EQ(done.launches, 1);
    EXPECT_EQ(rig.scheduler.stats().launches, seed);
  }
}

TEST(Scheduler, ReusesWholePagesOfPromptsAndCompletionsButAlwaysRunsAToken) {
  Rig rig(4, 40);
  const Ids prompt = some_ids(32, 0);
  const Ids whole = joined(prompt, rig.run(prompt, greedy(33)).token_ids);
  const auto saved = [&](const Ids& ids, const SamplingParams& params = greedy(3)) {
    const Result done = rig.run(ids, params);
    expect_same_bits(done, by_itself(ids, params));
    return done.cached_tokens;
  };
  EXPECT_EQ(saved(prompt), 16);
  EXPECT_EQ(saved(whole), 64);
  EXPECT_EQ(saved(whole, varied(1, 9)), 64);
  EXPECT_EQ(saved(whole, varied(2, 9)), 0);
  Ids changed = whole;
  changed[47] ^= 1;
  EXPECT_EQ(saved(changed), 32);
  EXPECT_EQ(saved(Ids(whole.begin() + 16, whole.end())), 0);
  EXPECT_EQ(rig.scheduler.stats().cached_tokens, 16 + 64 + 64 + 32);
}

TEST(Scheduler, APageIsReusedOnlyByARequestThatWouldFillItWithTheSameKernel) {
  Rig rig(4, 40, 0, 48);
  const Ids prompt = some_ids(70, 0);
  const Result first = rig.run(prompt, greedy(40));
  EXPECT_NE(first.token_ids, by_itself(prompt, greedy(40)).token_ids);
  const auto saved = [&](const Ids& ids) {
    const Result done = rig.run(ids, greedy(9));
    expect_same_bits(done, Rig(1, 10, 0, 48).run(ids, greedy(9)));
    return done.cached_tokens;
  };
  EXPECT_EQ(saved(joined(prompt, first.token_ids)), 64);
  EXPECT_EQ(saved(some_ids(40, 0)), 0);
}

TEST(Scheduler, RequestsThatArriveTogetherReadTheirCommonPrefixOnce) {
  Rig rig(4, 40);
  for (int i = 0; i < 4; ++i) rig.submit(joined(some_ids(96, 0), {i}), greedy(5));
  rig.drain();
  EXPECT_EQ(rig.scheduler.stats().cached_tokens, 3 * 96);
}

TEST(Scheduler, APreemptedRequestGetsItsPendingMaskAgain) {
  Rig rig(2, 10);
  rig.gives_masks = false;
  rig.submit(some_ids(60, 0), greedy(100), true);
  const int newer = rig.submit(some_ids(60, 1), greedy(1), true);
  for (int tokens = 0; rig.scheduler.stats().preemptions == 0; rig.drain()) {
    ASSERT_LT(tokens, 100);
    rig.scheduler.allow(0, mask_after(tokens++));
  }
  rig.scheduler.allow(newer, mask_after(0));
  rig.drain();
  ASSERT_EQ(rig.scheduler.stats().waiting, 1);
  rig.scheduler.cancel(0);
  rig.drain();
  expect_same_bits(rig.results[newer], by_itself(some_ids(60, 1), greedy(1), true));
}

TEST(Scheduler, LogitsThatAreNotFiniteFailOnlyTheirRequest) {
  Rig rig(4, 40);
  rig.backend.poison = 9;  // which varied() never chooses
  rig.submit({1, 2}, varied(1, 30));
  rig.submit({1, 9}, greedy(30));
  rig.submit({1, 9, 2}, varied(2, 30));
  rig.drain();
  expect_same_bits(rig.results[0], by_itself({1, 2}, varied(1, 30)));
  EXPECT_EQ(rig.results[1].error, kNotFiniteMessage);
  EXPECT_EQ(rig.results[2].error, kNotFiniteMessage);
  EXPECT_EQ(rig.scheduler.stats().failure, std::nullopt);
}

TEST(Scheduler, KeepsNoPageOfARequestWhoseLogitsWereNotFinite) {
  Rig rig(1, 40);
  rig.backend.poison = 9;
  Ids prompt(40, 1);
  prompt.back() = 9;
  EXPECT_EQ(rig.run(prompt, greedy(1)).error, kNotFiniteMessage);
  EXPECT_EQ(rig.scheduler.stats().cached_pages, 0);
}

TEST(Scheduler, AFailedDeviceFailsWhatRunsAndLosesItsPrefixes) {
  Rig rig(1, 40);
  const Ids prompt = some_ids(50, 0);
  const Result before = rig.run(prompt, greedy(5));
  rig.submit(prompt, greedy(5));
  rig.submit(prompt, greedy(5));
  rig.backend.fails = true;
  rig.turn();
  EXPECT_EQ(rig.results[1].error, "the fake device broke");
  EXPECT_EQ(rig.scheduler.stats().failure, "the fake device broke");
  EXPECT_EQ(rig.scheduler.stats().cached_pages + rig.scheduler.stats().used_pages, 0);
  rig.drain();
  expect_same_bits(rig.results[2], before);
  EXPECT_EQ(rig.scheduler.stats().failure, std::nullopt);
}

TEST(Scheduler, AfterGivingUpItFailsEveryRequestAtOnce) {
  Rig rig(1, 40);
  rig.submit({1}, greedy(100));
  rig.submit({2}, greedy(100));
  rig.turn();
  rig.scheduler.give_up("lost");
  rig.run({3}, greedy(1));
  for (const Result& result : rig.results) EXPECT_EQ(result.error, "lost");
}

TEST(Scheduler, ASequenceThatOutgrowsTheShortContextGoesOnLikeAPromptOfThatLength) {
  for (const int wide_rows : {0, 48})
    for (const int length : {79, 80, 81}) {
      const auto run = [&](const Ids& prompt, int tokens) {
        Rig rig(1, 10, 0, wide_rows);
        rig.set_short_context(length);
        const Result done = rig.run(prompt, greedy(tokens));
        EXPECT_EQ(done.finish_reason, FinishReason::length);
        EXPECT_EQ(rig.scheduler.stats().preemptions, 0);
        return done.token_ids;
      };
      const Ids prompt = some_ids(20, 0);
      const int early = length + 1 - 20;
      const Ids unswitched = Rig(1, 10, 0, wide_rows).run(prompt, greedy(early + 9)).token_ids;
      const Ids first(unswitched.begin(), unswitched.begin() + early);
      EXPECT_EQ(run(prompt, early), first);
      const Ids whole = run(prompt, early + 9);
      EXPECT_EQ(whole, joined(first, run(joined(prompt, first), 9)));
      EXPECT_NE(whole, unswitched);
    }
}

TEST(Scheduler, APageIsReusedOnlyOnItsOwnSideOfTheShortContext) {
  Rig rig(4, 40);
  rig.set_short_context(48);
  const auto saved = [&](int length) { return rig.run(some_ids(length, 0), greedy(1)).cached_tokens; };
  EXPECT_EQ(saved(48), 0);
  EXPECT_EQ(saved(49), 0);
  EXPECT_EQ(saved(60), 48);
  EXPECT_EQ(saved(40), 32);
}

TEST(Scheduler, ARecomputedRequestIsNotOvertaken) {
  Rig rig(1, 40);
  rig.set_short_context(30);
  rig.submit(some_ids(20, 0), greedy(40));
  rig.submit(some_ids(3, 1), greedy(1));
  rig.drain();
  EXPECT_EQ(rig.endings, (Ids{0, 1}));
}

TEST(Scheduler, ARecomputeThatLosesItsSharedPagesPreemptsNewerRequests) {
  Rig rig(4, 10);
  Rig lone(1, 10);
  rig.set_short_context(70);
  lone.set_short_context(70);
  const auto prompt = [](int i) { return joined(some_ids(64, 0), {i}); };
  // With the four pages that they share, all fit until the end.
  for (int i = 0; i < 4; ++i) rig.submit(prompt(i), varied(3 * i + 1, 12), i % 2 == 0);
  rig.drain();
  EXPECT_GT(rig.scheduler.stats().preemptions, 0);
  for (int i = 0; i < 4; ++i)
    expect_same_bits(rig.results[i], lone.run(prompt(i), varied(3 * i + 1, 12), i % 2 == 0, false));
}

struct Asked {
  Ids prompt;
  SamplingParams params;
  bool masked = false;
  bool is_cancelled = false;
};

Asked random_request(testing::Random& random) {
  // A few families, so that prefixes are shared.
  Asked asked{some_ids(random.below(90), random.below(3))};
  asked.prompt = joined(asked.prompt, some_ids(1 + random.below(20), random.below(9)));
  asked.params = varied(random.below(30), 1 + random.below(random.one_in(3) ? 200 : 40));
  asked.masked = random.one_in(4);
  if (asked.params.prompt_logprobs && random.one_in(4)) asked.params.max_tokens = 0;
  if (random.one_in(4)) {
    // Only the last can come, and the host must catch it.
    asked.params.stop_token_ids = Ids(kMaxStopIds, 9);
    asked.params.stop_token_ids.push_back(random.below(kCounterTokens));
  }
  return asked;
}

// The parameter is the short context.
class RandomMix : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Scheduler, RandomMix, ::testing::Values(kMaxPositions, 48));

TEST_P(RandomMix, OnASmallPoolEndsWithNoWrongTokenAndNoLeakedPage) {
  const std::uint64_t seeds = std::max<std::uint64_t>(testing::seed_count() / 25, 6);
  Stats sum;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    testing::Random random(seed);
    const int wide_rows = seed % 2 == 0 ? 0 : 48;
    Rig rig(random.pick({5, 20, 64}), std::array{10, 18, 150, 14, 24}.at(seed % 5), seed, wide_rows);
    Rig lone(1, 10, 0, 2 * wide_rows);
    rig.set_short_context(GetParam());
    lone.set_short_context(GetParam());
    std::vector<Asked> all;
    while (all.size() < 60) {
      const Asked& asked = all.emplace_back(random_request(random));
      rig.submit(asked.prompt, asked.params, asked.masked);
      for (int turns = random.below(random.one_in(8) ? 100 : 3); turns > 0; --turns) rig.turn();
      if (!random.one_in(4)) continue;
      const int victim = random.below(all.size());
      all[victim].is_cancelled = true;
      rig.scheduler.cancel(victim);
    }
    rig.drain();

    std::int64_t tokens = 0;
    for (std::size_t i = 0; i < all.size(); ++i) {
      SCOPED_TRACE(i);
      const Result& got = rig.results[i];
      ASSERT_TRUE(got.has_ended);
      Result want = lone.run(all[i].prompt, all[i].params, all[i].masked, false);
      if (all[i].is_cancelled && got.finish_reason == FinishReason::abort) {
        want.finish_reason = FinishReason::abort;
        want.token_ids.resize(std::min(want.token_ids.size(), got.token_ids.size()));
        want.logprobs.resize(std::min(want.logprobs.size(), got.token_ids.size()));
        if (got.token_ids.empty()) want.prompt_logprobs.clear();
      }
      expect_same_bits(got, want);
      tokens += std::ssize(got.token_ids);
    }
    const Stats stats = rig.scheduler.stats();
    EXPECT_EQ(stats.running + stats.waiting + stats.used_pages, 0);
    EXPECT_EQ(stats.generated_tokens, tokens);
    sum.preemptions += stats.preemptions;
    sum.cached_tokens += stats.cached_tokens;
  }
  EXPECT_GT(sum.preemptions, 4 * seeds);
  EXPECT_GT(sum.cached_tokens, 100 * seeds);
}

}  // namespace
}  // namespace onekernel::test
