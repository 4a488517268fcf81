// The candidates of `tune` give the default plan's bits, around weights that are loaded once.
#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <set>

#include "backend/subjects.h"
#include "compiler/compile.h"
#include "emulator/kernels.h"
#include "support/decoder.h"
#include "support/seeded_weights.h"
#include "tune/device_trials.h"
#include "tune/moves.h"

namespace onekernel::testing {
namespace {

class CountedWeights : public SeededWeights {
 public:
  using SeededWeights::SeededWeights;
  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    ++reads;
    SeededWeights::read(name, first, dtype, out);
  }

  mutable std::atomic<int> reads = 0;
};

class Candidates : public OnBackend {
 protected:
  // Each kernel takes the emulator seconds to compile, so there ONEKERNEL_ALL_MOVES asks for each move alone.
  static bool tries_each() {
    return GetParam() == Device::cpu || !is_emulated() || std::getenv("ONEKERNEL_ALL_MOVES") != nullptr;
  }

  static Placement placed(const Graph& graph, int workers, int ranks = 1) {
    Target target = GetParam() == Device::cpu ? cpu_target(workers) : test_target(workers, ranks);
    target.ranks = ranks;
    return {.model = {.graph = graph, .weights = std::make_shared<CountedWeights>(graph, 1)},
            .limits = {.max_model_len = scaled(64, 1024), .max_num_seqs = kMaxWidth + 1},
            .plan = std::make_shared<const Plan>(compile(graph, target, 1))};
  }

  static void expect_same_bits(const Placement& placement) {
    DeviceTrials trials(placement, {.build = loop_kernels});
    const auto& weights = dynamic_cast<const CountedWeights&>(*placement.model.weights);
    const int reads = weights.reads;
    const Candidate& usual = trials.usual();
    EXPECT_THAT(trials.attempts_from(usual),
                ::testing::AllOf(::testing::Each(::testing::Field(&Attempt::fault, "")),
                                 ::testing::Contains(::testing::Field(
                                     &Attempt::predicted_gain, ::testing::Optional(::testing::Lt(1))))));
    std::vector<Tuning> tunings{usual.tuning};
    for (const Move& move : moves_of(*usual.plan, usual.tuning)) {
      tunings[0] = with_choices(tunings[0], move.change);
      if (tries_each()) tunings.push_back(with_choices(usual.tuning, move.change));
    }
    for (const Candidate& candidate : trials.prepare(tunings)) {
      SCOPED_TRACE(choices_of(candidate.tuning));
      ASSERT_EQ(candidate.fault, "");
      EXPECT_TRUE(to_string(*candidate.plan) != to_string(*usual.plan) ||
                  candidate.plan->scout_slots != usual.plan->scout_slots ||
                  !candidate.tuning.balances_workers || !candidate.tuning.pins_attention);
      EXPECT_GT(trials.time(candidate, Scene::lone), 0);
      if (GetParam() == Device::gpu && !tries_each()) continue;
      for (const Scene scene : {Scene::long_context, Scene::batch})
        EXPECT_GT(trials.time(candidate, scene), 0);
    }
    EXPECT_EQ(weights.reads, reads);
    const Trial trial{.seed = 2, .tokens = scaled(5, 200)};
    EXPECT_TRUE(matches_oracle(placement.model.graph, placement.plan->target, maker(), trial, tunings[0]));
  }
};
INSTANTIATE_TEST_SUITE_P(, Candidates, both_devices(), device_name);

TEST_P(Candidates, OfADecoderHaveItsBits) {
  expect_same_bits(placed(subjects().decoder.graph, GetParam() == Device::cpu ? 2 : 4));
}

TEST_P(Candidates, OfAMixtureAndOfRanksHaveTheirBits) {
  if (!tries_each()) GTEST_SKIP() << "set ONEKERNEL_ALL_MOVES";
  expect_same_bits(placed(subjects().mixture.graph, GetParam() == Device::cpu ? 2 : 3));
  expect_same_bits(placed(
      decoder_graph({.layers = 1, .hidden = 24, .heads = 2, .intermediate = 32, .vocabulary = 64}), 2, 2));
}

TEST(Moves, AGpusPlanHasEveryKind) {
  std::set<std::string> knobs;
  for (const Move& move : moves_of(compile(subjects().decoder.graph, gpu_target(4), 1), {}))
    knobs.insert(move.change.substr(0, move.change.find_first_of(".=") + 1));
  EXPECT_THAT(knobs, ::testing::ElementsAre("balances_workers=", "free_members=", "members.",
                                            "pins_attention=", "poll_limit_bytes=", "queue_depth.",
                                            "queue_depth=", "ring_slots=", "scout_slots=", "tasks."));
}

TEST(Moves, ACandidateThatComputesSomethingElseFails) {
  const Graph& graph = subjects().decoder.graph;
  const Placement placement{.model = {.weights = std::make_shared<SeededWeights>(graph, 1)},
                            .limits = {.max_model_len = 64},
                            .plan = std::make_shared<const Plan>(compile(graph, cpu_target(1), 1))};
  DeviceTrials trials(placement, {});
  EXPECT_THAT(trials.prepare({{.tasks = {{99, 1}}}}).at(0).fault, ::testing::HasSubstr("no body 99"));
  Plan wrong = *trials.usual().plan;
  for (Body& body : wrong.program.bodies)
    if (auto* attention = std::get_if<ops::Attention>(&body.anchor)) attention->window = 1;
  const Candidate candidate{.plan = std::make_shared<const Plan>(wrong)};
  EXPECT_THAT(trials.check(candidate), ::testing::HasSubstr("logits differ"));
  EXPECT_THROW(trials.time(candidate, Scene::lone), CandidateFault);
}

}  // namespace
}  // namespace onekernel::testing
