#include "engine/counter.h"

namespace onekernel::test {
namespace {

TEST(Evaluate, GivesARowForEachTokenAtEveryStepWidth) {
  Engine engine(counter(), on_cpu());
  Ids ids;
  for (int i = 0; i < kCounterPositions; ++i) ids.push_back(i * i % kCounterTokens);
  for (const int width : {16, 1, 7}) {
    const auto outputs = engine.evaluate(ids, {kLogits, "shares"}, width);
    ASSERT_EQ(outputs.at(kLogits).columns, kCounterTokens);
    ASSERT_EQ(outputs.at("shares").values.size(), ids.size() * kCounterTokens);
    for (int row = 0; row < kCounterPositions; ++row) {
      for (int id = 0; id < kCounterTokens; ++id) {
        const int at = row * kCounterTokens + id;
        const auto count = static_cast<double>(std::count(ids.begin(), ids.begin() + row + 1, id));
        ASSERT_EQ(outputs.at(kLogits).values[at], id == (ids[row] + 1) % kCounterTokens ? kCounterLogit : 0);
        ASSERT_NEAR(outputs.at("shares").values[at], count / (row + 1), 1e-6);
      }
    }
  }
}

TEST(Evaluate, RefusesWhatThePlanCannotRun) {
  Engine engine(counter(), on_cpu());
  EXPECT_REFUSED(engine.evaluate({}), "no token ids");
  EXPECT_REFUSED(engine.evaluate(Ids{64}), "token id 64");
  EXPECT_REFUSED(engine.evaluate(Ids(kCounterPositions + 1, 0)), "101 tokens, but the context holds 100");
  EXPECT_REFUSED(engine.evaluate(Ids{1}, {"no\nsuch"}), R"(no output "no\nsuch")");
  EXPECT_REFUSED(engine.evaluate(Ids{1}, {kLogits}, 0), "step_width is 0");
  EXPECT_REFUSED(engine.evaluate(Ids{1}, {kLogits}, 17), "step_width is 17");
}

TEST(Evaluate, ThrowsRatherThanReturnPartOfItsRows) {
  std::stop_source source;
  source.request_stop();
  EXPECT_THROW(Engine(counter(), on_cpu()).evaluate(Ids{1}, {kLogits}, 16, source.get_token()), Error);
}

TEST(HandBuiltGraph, NeedsNoWeightsOrLogitsToBeEvaluated) {
  Model model{.dtype = DType::float32, .vocab_size = 10, .max_positions = 4};
  Graph& g = model.graph;
  g.output("sum", g.apply(Math::add, g.input(TokenField::id), g.input(TokenField::position)));
  Engine engine(model, on_cpu());
  EXPECT_EQ(engine.evaluate(Ids{5, 5, 9}, {"sum"}).at("sum").values, (std::vector<float>{5, 6, 11}));
  EXPECT_REFUSED(engine.generate(Ids{1}), R"(no output "logits")");
}

TEST(HandBuiltGraph, IsRefusedIfALookupCouldLeaveItsTable) {
  const auto start = [](auto change) {
    Model model = counter();
    change(model, model.graph);
    return Engine(model, on_cpu());
  };
  EXPECT_REFUSED(start([](Model& m, Graph&) { m.vocab_size = 65; }), "a table of 64 rows");
  EXPECT_REFUSED(start([](Model& m, Graph&) { m.vocab_size = 63; }), "has 64 columns");
  EXPECT_REFUSED(start([](Model& m, Graph&) { m.weights = nullptr; }), "no weight source");
  EXPECT_REFUSED(start([](Model&, Graph& g) {
                   const Value table = g.weight("short", {8, 64}, DType::float32);
                   g.output("by_position", g.gather(table, g.input(TokenField::position)));
                 }),
                 "positions up in a table of 8 rows");
  EXPECT_REFUSED(start([](Model&, Graph& g) {
                   g = {};
                   const Value x =
                       g.gather(g.weight("one_hot", {64, 64}, DType::float32), g.input(TokenField::id));
                   g.output(kLogits, x);
                   g.output(kNextToken, g.argmax(g.concat({x, x}, 0)));
                 }),
                 "must be the argmax");
}

TEST(Options, AreRefusedByName) {
  EXPECT_REFUSED(Engine(counter(), {.max_model_len = 101}), "max_model_len is 101");
  EXPECT_REFUSED(Engine(counter(), {.max_model_len = 0}), "max_model_len is 0");
  EXPECT_REFUSED(Engine(counter(), {.threads = 0}), "threads is 0");
  EXPECT_REFUSED(Engine(counter(), {.dtype = DType::float16}), "already float32");
  EXPECT_REFUSED(Engine(counter(), {.random_weights = true}), "already has its weights");
}

TEST(Options, LoadingReportsItsProgressToTheEnd) {
  EngineOptions options = on_cpu();
  std::int64_t left = -1;
  options.on_progress = [&](Phase phase, std::int64_t done, std::int64_t total) {
    EXPECT_EQ(phase, Phase::load);
    left = total - done;
  };
  const Engine engine(counter(), options);
  EXPECT_EQ(left, 0);
}

TEST(Bench, CountsTheCacheAtTheMeanPosition) {
  Engine engine(counter(), on_cpu());
  const Benchmark result = engine.bench(10, 22);  // steps at positions 10 to 30
  EXPECT_EQ(result.bytes_per_step, engine.bytes_per_step(20));
  EXPECT_EQ(engine.bytes_per_step(21) - engine.bytes_per_step(20), 2 * kCounterTokens * 4);
  EXPECT_EQ(result.launches, 1);
  EXPECT_GT(std::min({result.us_per_step, result.plain_read_us, result.prefill_ms}), 0);
  EXPECT_REFUSED(engine.bench(10, 1), "new_tokens is 1");
  EXPECT_REFUSED(engine.bench(10, 91), "do not fit");
}

TEST(Bench, ReadsEveryPromptInFullAndThenDecodesTheWholeBatch) {
  Engine engine(
      counter(),
      {.device = Device::cpu, .threads = 2, .kv_cache_tokens = 144, .enable_prefix_caching = false});
  const Benchmark result = engine.bench({.prompt_tokens = 32, .new_tokens = 16, .batch = 3});
  EXPECT_EQ(result.bytes_per_step, engine.bytes_per_step(39) + 2 * 40 * 2 * kCounterTokens * 4);
  // Each run goes on from the prompts that it has just read.
  const Stats stats = engine.stats();
  const std::int64_t sequences = stats.generated_tokens / 16;
  EXPECT_GE(sequences, 2 * 3);
  EXPECT_EQ(stats.prompt_tokens - stats.cached_tokens, sequences * 32);
  EXPECT_EQ(stats.cached_tokens, sequences * 32);
  EXPECT_EQ(stats.preemptions, 0);
  EXPECT_REFUSED(engine.bench({.prompt_tokens = 32, .new_tokens = 16, .batch = 4}), "at least 192");
}

TEST(Bench, TakesNoPrefixFromItsEarlierRuns) {
  Engine engine(counter(), on_cpu());
  engine.bench(40, 2);
  EXPECT_EQ(engine.stats().cached_tokens, 0);
}

TEST(Explain, DescribesThePlanOfAHandBuiltGraph) {
  const Explanation found = explain(counter(), "cpu", on_cpu());
  EXPECT_EQ(found.workers, 2);
  EXPECT_GE(found.tasks, found.stages);
  EXPECT_GT(found.stages, 0);
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "successor", found.print_graph());
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "successor", found.print_stages());
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "task", found.print_plan());
}

}  // namespace
}  // namespace onekernel::test
