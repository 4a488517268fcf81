// Many requests through an engine's own thread.
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "engine/fake_backend.h"
#include "engine/internals.h"
#include "engine/results.h"
#include "support/decoder.h"
#include "support/seeded_weights.h"

namespace onekernel::test {
namespace {

using Results = std::map<std::int64_t, Result>;

Results finish_all(Queue& queue, std::size_t count) {
  Results results;
  while (count > 0 && queue.wait()) {
    for (const Update& update : queue.take()) {
      results[update.request].add(update);
      count -= update.finish_reason ? 1 : 0;
    }
  }
  return results;
}

Engine small_decoder(EngineOptions options) {
  const Graph graph = testing::decoder_graph(
      {.layers = 1, .hidden = 24, .heads = 2, .kv_heads = 1, .intermediate = 32, .vocabulary = 70});
  options.device = Device::cpu;
  options.threads = 1;
  return Engine({.graph = graph,
                 .weights = std::make_shared<testing::SeededWeights>(graph, 1),
                 .dtype = DType::bfloat16,
                 .vocab_size = 70,
                 .max_positions = 96},
                options);
}

class SameBits : public ::testing::Test {
 protected:
  static constexpr int kRequests = 21;  // more than a step has rows

  static Ids prompt(int i) { return joined(some_ids(17, i % 2), some_ids(1 + i % 7, i)); }
  static SamplingParams params(int i) { return varied(i, 32); }

  static Stats check(Engine& engine) {
    static const std::vector<Completion> alone = [] {
      Engine lone = small_decoder({.max_num_seqs = 1, .enable_prefix_caching = false});
      std::vector<Completion> all(kRequests);
      for (int i = 0; i < kRequests; ++i) all[i] = lone.generate(prompt(i), params(i));
      EXPECT_EQ(lone.stats().cached_tokens + lone.stats().cached_pages, 0);
      EXPECT_EQ(all[2].prompt_logprobs.size(), prompt(2).size() - 1);
      return all;
    }();
    Queue queue(engine);
    for (int i = 0; i < kRequests; ++i) queue.submit(prompt(i), params(i));
    int i = 0;
    for (const auto& [request, result] : finish_all(queue, kRequests)) expect_same_bits(result, alone[i++]);
    EXPECT_EQ(engine.stats().used_pages, 0);
    return engine.stats();
  }
};

TEST_F(SameBits, InABatch) {
  Engine engine = small_decoder({.gpu_memory_utilization = 0.9, .enable_prefix_caching = false});
  const Stats stats = check(engine);
  EXPECT_EQ(stats.pages, 64 * 6);
  EXPECT_EQ(stats.preemptions, 0);
}

TEST_F(SameBits, WithPrefixHits) {
  Engine engine = small_decoder({.kv_cache_tokens = 2048});
  EXPECT_GE(check(engine).cached_tokens, 12 * 16);
}

TEST_F(SameBits, AfterPreemption) {
  for (const bool caches : {false, true}) {
    Engine engine = small_decoder({.kv_cache_tokens = 160, .enable_prefix_caching = caches});
    EXPECT_GT(check(engine).preemptions, 0);
  }
}

std::vector<std::uint32_t> mask_of(int id) {
  std::vector<std::uint32_t> mask(kCounterTokens / 32);
  mask[id / 32] = 1U << id % 32;
  return mask;
}

class Queues : public ::testing::Test {
 protected:
  void await(std::int64_t running, std::int64_t waiting) {
    for (Stats now = engine_.stats(); now.running != running || now.waiting != waiting; now = engine_.stats())
      std::this_thread::yield();
  }

  Engine engine_{counter(), on_cpu()};
  Queue queue_{engine_};
};

TEST_F(Queues, AMaskedRequestTakesWhatEachMaskAllowsWhileOthersGoOn) {
  const std::int64_t request = queue_.submit(Ids{1}, greedy(3), true);
  for (const int id : {40, 7, 63}) {
    EXPECT_EQ(engine_.generate(Ids{5}, greedy(2)).token_ids, (Ids{6, 7}));
    EXPECT_TRUE(queue_.take().empty());
    queue_.allow(request, mask_of(id));
    queue_.wait();
    const Update update = queue_.take().at(0);
    EXPECT_EQ(update.token_ids, Ids{id});
    EXPECT_EQ(update.finish_reason.has_value(), id == 63);
  }
  queue_.allow(request, mask_of(1));
  queue_.cancel(request);
  EXPECT_EQ(engine_.generate(Ids{5}, greedy(1)).token_ids, Ids{6});
  EXPECT_TRUE(queue_.take().empty());
}

TEST_F(Queues, AMaskThatCannotBeUsedIsRefusedOrFailsItsRequest) {
  const std::int64_t masked = queue_.submit(Ids{1}, greedy(3), true);
  EXPECT_REFUSED(queue_.allow(masked, std::vector<std::uint32_t>(3, 1)), "3 words");
  queue_.allow(masked, std::vector<std::uint32_t>(2));
  EXPECT_REFUSED(queue_.allow(masked, mask_of(1)), "already has the mask");
  EXPECT_EQ(finish_all(queue_, 1)[masked].error, "the mask allows no token");
  EXPECT_REFUSED(queue_.allow(queue_.submit(Ids{1}), mask_of(1)), "not submitted as masked");
}

TEST_F(Queues, ItsDescriptorIsReadableJustWhileThereIsSomethingToTake) {
  pollfd file{.fd = queue_.descriptor(), .events = POLLIN};
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(poll(&file, 1, 0), 0);
    queue_.submit(Ids{1}, greedy(9));
    EXPECT_EQ(poll(&file, 1, -1), 1);
    engine_.evaluate(Ids{1});  // which waits for the request
    EXPECT_EQ(poll(&file, 1, 0), 1);
    EXPECT_EQ(queue_.take().at(0).token_ids, count_from(2, 9));
  }
}

TEST_F(Queues, OneCancelsOnlyItsOwnRequestsAndAllOfThemWhenItGoes) {
  const std::int64_t kept = queue_.submit(Ids{1}, greedy(1), true);
  {
    Queue other(engine_);
    other.submit(Ids{1}, greedy(1), true);
    other.cancel(kept);
    await(2, 0);
  }
  await(1, 0);
  queue_.allow(kept, mask_of(5));
  EXPECT_EQ(finish_all(queue_, 1)[kept].token_ids, Ids{5});
  EXPECT_EQ(engine_.stats().used_pages, 0);
}

TEST_F(Queues, OneOutlivesItsEngine) {
  engine_ = Engine(counter(), on_cpu());
  const std::int64_t request = queue_.submit(Ids{1}, greedy(2));
  EXPECT_EQ(finish_all(queue_, 1)[request].token_ids, (Ids{2, 3}));
}

TEST_F(Queues, EvaluatingWaitsForEarlierRequestsAndLaterOnesWaitForIt) {
  const std::int64_t earlier = queue_.submit(Ids{1}, greedy(1), true);
  const std::jthread evaluating(
      [&] { EXPECT_EQ(engine_.evaluate(Ids{4}).at(kLogits).values[5], kCounterLogit); });
  await(1, 1);
  const std::int64_t later = queue_.submit(Ids{1}, greedy(1));
  EXPECT_FALSE(queue_.wait_for(std::chrono::milliseconds(20)));
  queue_.cancel(earlier);
  EXPECT_EQ(finish_all(queue_, 2)[later].token_ids, Ids{2});
}

TEST_F(Queues, APromptThatFillsTheContextCanBeScored) {
  const Completion done =
      engine_.generate(count_from(0, kCounterPositions), {.max_tokens = 0, .prompt_logprobs = 0});
  EXPECT_EQ(done.finish_reason, FinishReason::length);
  EXPECT_TRUE(done.token_ids.empty());
  ASSERT_EQ(done.prompt_logprobs.size(), kCounterPositions - 1U);
  const double want = kCounterLogit - std::log(std::exp(kCounterLogit) + kCounterTokens - 1);
  for (int i = 1; i < kCounterPositions; ++i)
    EXPECT_NEAR(done.prompt_logprobs[i - 1].at(i % kCounterTokens), want, 1e-6);
}

TEST_F(Queues, AForkedProcessGetsAnErrorInsteadOfAHang) {
  auto queue = std::make_unique<Queue>(engine_);
  queue->submit(Ids{1}, greedy(1), true);
  await(1, 0);
  const pid_t child = fork();
  if (child == 0) {
    const auto is_refused = [](auto call) { return refusal(call).find("forked") != std::string::npos; };
    const bool all = is_refused([&] { engine_.generate(Ids{1}); }) && is_refused([&] { queue->wait(); }) &&
                     is_refused([&] { engine_.evaluate(Ids{1}); });
    queue.reset();
    std::destroy_at(&queue_);
    std::destroy_at(&engine_);
    _exit(all ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(FailedDevice, FailsTheCallThatHadItAndServesTheNext) {
  const Placement placement = fake_placement(4, 64);
  auto owned = std::make_unique<FakeBackend>(placement, 4);
  FakeBackend& backend = *owned;
  Engine engine = EngineInternals::start(placement, {}, std::move(owned), {4});
  const Ids prompt = some_ids(40, 0);
  const Completion want = engine.generate(prompt, greedy(9));
  for (const bool evaluates : {false, true}) {
    engine.evaluate(Ids{1});  // after which nothing polls
    backend.fails = true;
    EXPECT_THROW(evaluates ? void(engine.evaluate(Ids{1})) : void(engine.generate(prompt)), DeviceError);
    EXPECT_EQ(engine.stats().failure, "the fake device broke");
    expect_same_bits(engine.generate(prompt, greedy(9)), want);
    EXPECT_EQ(engine.stats().failure, std::nullopt);
  }
}

TEST(ManyThreads, ThatSubmitCancelAndEvaluateLeaveNoWrongTokenAndNoLeakedPage) {
  Engine engine(counter(), {.device = Device::cpu, .threads = 1, .max_num_seqs = 5});
  const auto use = [&](std::uint64_t seed) {
    testing::Random random(seed);
    Queue queue(engine);
    for (int round = 0; round < 15; ++round) {
      const int length = 1 + random.below(40);
      const std::int64_t kept = queue.submit(count_from(0, length), greedy(30));
      const std::int64_t dropped = queue.submit(count_from(0, length), greedy(60));
      if (random.one_in(2)) queue.wait();
      queue.cancel(dropped);
      if (random.one_in(4)) {
        EXPECT_EQ(engine.evaluate(Ids{4}).at(kLogits).values[5], kCounterLogit);
      }
      Results results = finish_all(queue, 2);
      EXPECT_EQ(results[kept].token_ids, count_from(length, 30));
      EXPECT_EQ(results[dropped].token_ids, count_from(length, count_of(results[dropped].token_ids)));
    }
  };
  {
    const std::jthread first(use, 1);
    const std::jthread second(use, 2);
    use(3);
  }
  const Stats stats = engine.stats();
  EXPECT_EQ(stats.running + stats.waiting + stats.used_pages, 0);
}

}  // namespace
}  // namespace onekernel::test
