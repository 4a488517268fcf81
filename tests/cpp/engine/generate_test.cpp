#include <limits>
#include <thread>

#include "engine/counter.h"
#include "onekernel/queue.h"
#include "runtime/step.h"

namespace onekernel::test {
namespace {

// The two ways to a greedy token: the plan's argmax, and the sampler, which logprobs ask for.
class Generate : public ::testing::TestWithParam<bool> {
 protected:
  static SamplingParams params(int tokens) {
    SamplingParams result = greedy(tokens);
    if (GetParam()) result.logprobs = 0;
    return result;
  }

  static Model with_ends() {
    Model model = counter();
    model.bos_token_id = 40;
    model.eos_token_ids = {60, 50};
    return model;
  }

  Engine engine_{with_ends(), on_cpu()};
};

INSTANTIATE_TEST_SUITE_P(, Generate, ::testing::Bool(),
                         [](auto info) { return info.param ? "BySampler" : "ByArgmax"; });

TEST_P(Generate, ContinuesFromTheLastTokenOfAPromptOfAnyLength) {
  for (const int length : {1, 15, 16, 17, 32, 33}) {
    Ids seen;
    const Completion done = engine_.generate(count_from(0, length), params(5), [&](std::int32_t id) {
      seen.push_back(id);
      return true;
    });
    EXPECT_EQ(done.token_ids, count_from(length, 5));
    EXPECT_EQ(seen, done.token_ids);
    EXPECT_EQ(done.finish_reason, FinishReason::length);
    EXPECT_EQ(done.launches, 1);
    EXPECT_EQ(done.logprobs.size(), GetParam() ? 5U : 0U);
  }
}

TEST_P(Generate, EndsWithAnyOfTheEosIdsEvenAsItsLastToken) {
  for (const int most : {3, 30}) {
    const Completion done = engine_.generate(Ids{47}, params(most));
    EXPECT_EQ(done.token_ids, (Ids{48, 49, 50}));
    EXPECT_EQ(done.finish_reason, FinishReason::stop);
  }
}

TEST_P(Generate, IgnoringEosKeepsTheCallersStopIds) {
  SamplingParams past_eos = params(30);
  past_eos.ignore_eos = true;
  past_eos.stop_token_ids = {62};
  EXPECT_EQ(engine_.generate(Ids{47}, past_eos).token_ids, count_from(48, 15));
}

TEST_P(Generate, HonoursMoreStopIdsThanTheDeviceHolds) {
  SamplingParams many = params(30);
  many.stop_token_ids = count_from(20, kMaxStopIds);
  many.stop_token_ids.push_back(4);
  const Completion done = engine_.generate(Ids{1}, many);
  EXPECT_EQ(done.token_ids, (Ids{2, 3, 4}));
  EXPECT_EQ(done.finish_reason, FinishReason::stop);
}

TEST_P(Generate, EndsWhereTheContextDoes) {
  const Completion done = engine_.generate(Ids(kCounterPositions - 2, 7), params(1'000'000'000));
  EXPECT_EQ(done.token_ids, (Ids{8, 9}));
  EXPECT_EQ(done.finish_reason, FinishReason::length);
}

TEST_P(Generate, StartsAnEmptyPromptFromBos) {
  EXPECT_EQ(engine_.generate({}, params(2)).token_ids, (Ids{41, 42}));
  EXPECT_REFUSED(Engine(counter(), on_cpu()).generate({}, params(2)), "no BOS token");
}

TEST_P(Generate, EndsWhenTheCallbackDeclinesOrAStopIsRequested) {
  const Completion declined = engine_.generate(Ids{1}, params(30), [](std::int32_t id) { return id < 4; });
  EXPECT_EQ(declined.token_ids, (Ids{2, 3, 4}));
  EXPECT_EQ(declined.finish_reason, FinishReason::abort);

  std::stop_source source;
  const auto stop_at_four = [&](std::int32_t id) { return id < 4 || source.request_stop(); };
  const Completion stopped = engine_.generate(Ids{1}, params(30), stop_at_four, source.get_token());
  EXPECT_EQ(stopped.token_ids, (Ids{2, 3, 4}));
  EXPECT_EQ(stopped.finish_reason, FinishReason::abort);
  EXPECT_EQ(engine_.generate(Ids{1}, params(30), {}, source.get_token()).launches, 0);
}

TEST_P(Generate, GivesItsPagesBackWhenTheCallbackThrows) {
  const auto throwing = [](std::int32_t) -> bool { throw std::logic_error("the caller's own"); };
  EXPECT_THROW(engine_.generate(Ids{1}, params(1000), throwing), std::logic_error);
  EXPECT_EQ(engine_.generate(Ids{47}, params(1000)).token_ids, (Ids{48, 49, 50}));
}

TEST_P(Generate, MayBeCalledFromItsOwnCallback) {
  const auto nested = [&](std::int32_t id) {
    EXPECT_EQ(engine_.generate(Ids{id}, params(2)).token_ids, count_from(id + 1, 2));
    EXPECT_EQ(engine_.evaluate(Ids{id}).at(kLogits).values[id + 1], kCounterLogit);
    return true;
  };
  EXPECT_EQ(engine_.generate(Ids{1}, params(3), nested).token_ids, count_from(2, 3));
}

TEST_P(Generate, ThreadsEachGetWhatTheyGetAlone) {
  std::vector<std::jthread> threads;
  for (const int first : {0, 10, 20})
    threads.emplace_back([&, first] {
      for (int i = 0; i < 5; ++i)
        EXPECT_EQ(engine_.generate(Ids{first}, params(20)).token_ids, count_from(first + 1, 20));
    });
}

TEST_P(Generate, ACallThatWaitsForItsTurnCanBeStopped) {
  EngineOptions options = on_cpu();
  options.max_num_seqs = 1;
  Engine engine(counter(), options);
  // It never gets a mask, so it keeps the only seat.
  Queue queue(engine);
  queue.submit(Ids{1}, params(1), true);
  const std::jthread second([&](const std::stop_token& stop) {
    EXPECT_EQ(engine.generate(Ids{1}, params(1), {}, stop).launches, 0);
  });
  const std::jthread third([&](const std::stop_token& stop) {
    EXPECT_THROW(engine.evaluate(Ids{1}, {kLogits}, 16, stop), Error);
  });
  for (Stats stats; stats.running != 1 || stats.waiting != 2; stats = engine.stats())
    std::this_thread::yield();
}

TEST(Sampling, ASeedRepeatsItsTokensFromAnyPositionOn) {
  Engine engine(counter(), on_cpu());
  const Ids whole = engine.generate(Ids{1}, {.max_tokens = 40, .seed = 7}).token_ids;
  EXPECT_NE(whole, count_from(2, 40));
  EXPECT_NE(whole, engine.generate(Ids{1}, {.max_tokens = 40, .seed = 8}).token_ids);

  Ids prompt{1};
  prompt.insert(prompt.end(), whole.begin(), whole.begin() + 20);
  EXPECT_EQ(engine.generate(prompt, {.max_tokens = 20, .seed = 7}).token_ids,
            Ids(whole.begin() + 20, whole.end()));
}

TEST(Sampling, WithoutASeedCallsDiffer) {
  Engine engine(counter(), on_cpu());
  EXPECT_NE(engine.generate(Ids{1}, {.max_tokens = 90}).token_ids,
            engine.generate(Ids{1}, {.max_tokens = 90}).token_ids);
}

TEST(Sampling, ATinyTemperatureIsGreedyAndOneLaunch) {
  const Completion done =
      Engine(counter(), on_cpu()).generate(Ids{1}, {.max_tokens = 9, .temperature = 1e-8});
  EXPECT_EQ(done.token_ids, count_from(2, 9));
  EXPECT_EQ(done.launches, 1);
}

TEST(BadRequests, AreRefusedByName) {
  Engine engine(counter(), on_cpu());
  const double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_REFUSED(engine.generate(Ids{1, 64}), "token id 64 (at index 1 of the prompt)");
  EXPECT_REFUSED(engine.generate(Ids{-1}), "token id -1");
  EXPECT_REFUSED(engine.generate(Ids(kCounterPositions, 1)), "100 tokens, which leaves no room");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.max_tokens = 0}), "max_tokens is 0");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.temperature = -1}), "temperature is -1");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.temperature = nan}), "temperature is nan");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.top_k = -2}), "top_k is -2");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.top_p = 0}), "top_p is 0");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.min_p = nan}), "min_p is nan");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.stop_token_ids = {64}}), "of stop_token_ids");
  EXPECT_REFUSED(engine.generate(Ids{1}, {.logprobs = -1}), "logprobs is -1");
}

}  // namespace
}  // namespace onekernel::test
