// The search and its cost model, on a made-up device with a made-up clock.
#include "tune/search.h"

#include <gmock/gmock.h>

#include <set>

#include "base/util.h"
#include "compiler/compile.h"
#include "support/decoder.h"
#include "support/harness.h"
#include "support/random.h"
#include "tune/cost_model.h"

namespace onekernel::testing {
namespace {

// A run takes a second of the budget, and each of a candidate's choices multiplies its step's time.
class MadeUpTrials : public Trials {
 public:
  struct Effect {
    std::string change;
    double factor = 1;
    std::map<Scene, double> elsewhere;
    Verdict foreseen = Verdict::untried;
    bool fails_check = false;
    bool fails_run = false;
    int lasts = 1 << 20;  // runs, after which it has no effect
  };

  std::vector<Effect> effects;
  float noise = 0;
  double drift = 0;  // of a step's time, in each run
  Random random{0};
  std::map<std::string, int> runs;  // with each change

  Found run(double budget = 1e4, const std::string& earlier = "") {
    return search(*this, {}, earlier, budget);
  }

  [[nodiscard]] double seconds() const override { return now_; }
  [[nodiscard]] int jobs() const override { return 3; }

  std::vector<Attempt> attempts_from(const Candidate& /*base*/) override {
    std::vector<Attempt> attempts(effects.size());
    std::ranges::transform(effects, attempts.begin(),
                           [](const Effect& own) { return Attempt{own.change, "", own.foreseen}; });
    return attempts;
  }

  std::vector<Candidate> prepare(const std::vector<Tuning>& tunings) override {
    std::vector<Candidate> candidates;
    for (const Tuning& tuning : tunings) {
      candidates.push_back({tuning});
      for (const Effect& effect : effects)
        if (effect.fails_check && has(tuning, effect)) candidates.back().fault = "wrong";
    }
    return candidates;
  }

  double time(const Candidate& candidate, Scene scene) override {
    double step = (1 + drift * now_++) * (1 + random.uniform(-noise, noise));
    for (const Effect& effect : effects) {
      if (!has(candidate.tuning, effect) || ++runs[effect.change] > effect.lasts) continue;
      if (effect.fails_run) throw CandidateFault("stuck");
      step *= effect.elsewhere.contains(scene) ? effect.elsewhere.at(scene) : effect.factor;
    }
    return step;
  }

 private:
  static bool has(const Tuning& tuning, const Effect& effect) {
    return with_choices(tuning, effect.change) == tuning;
  }

  double now_ = 0;
};

std::vector<Verdict> verdicts_of(const Found& found) {
  std::vector<Verdict> verdicts(found.attempts.size());
  std::ranges::transform(found.attempts, verdicts.begin(), &Attempt::verdict);
  return verdicts;
}

using enum Verdict;

TEST(Search, CombinesTheGainsOfKnobsAndKeepsTheBestValueOfEach) {
  MadeUpTrials trials;
  trials.noise = 0.01F;
  trials.effects = {{"tasks.1=2", 0.95}, {"tasks.1=3", 0.8}, {"tasks.2=2", 1.1}, {"ring_slots=4", 0.9}};
  const Found found = trials.run();
  EXPECT_EQ(found.choices, "ring_slots=4 tasks.1=3");
  EXPECT_EQ(verdicts_of(found), (std::vector{no_faster, kept, no_faster, kept}));
  EXPECT_NEAR(found.gain.mean, 1 - 0.8 * 0.9, 2 * trials.noise);
  EXPECT_NEAR(found.default_seconds, 1, trials.noise);
}

TEST(Search, NeitherNoiseNorDriftMakesAWinner) {
  for (int seed = 0; seed < 20; ++seed) {
    MadeUpTrials trials;
    trials.random = Random(seed);
    trials.noise = seed % 2 == 0 ? 0.1F : 0;
    trials.drift = -0.002;
    for (int body = 0; body < 10; ++body) trials.effects.push_back({"tasks." + std::to_string(body) + "=1"});
    EXPECT_EQ(trials.run().choices, "") << seed;
  }
}

TEST(Search, AGainMustExceedTheNoiseAndLastUntilItIsConfirmed) {
  const auto winner = [](const MadeUpTrials::Effect& effect, float noise) {
    MadeUpTrials trials;
    trials.effects = {effect};
    trials.noise = noise;
    return trials.run().choices;
  };
  EXPECT_EQ(winner({"ring_slots=4", 0.98}, 0.001F), "ring_slots=4");
  EXPECT_EQ(winner({"ring_slots=4", 0.98}, 0.2F), "");
  EXPECT_EQ(winner({"ring_slots=4", 0.998}, 0), "");
  EXPECT_EQ(winner({.change = "ring_slots=4", .factor = 0.5, .lasts = 16}, 0), "");
}

TEST(Search, TheFastestDoesNotWinIfItFailsIsPrunedOrIsSlowerElsewhere) {
  MadeUpTrials trials;
  trials.effects = {{.change = "tasks.0=1", .factor = 0.5, .fails_check = true},
                    {.change = "tasks.1=1", .factor = 0.5, .fails_run = true},
                    {.change = "tasks.2=1", .factor = 0.5, .foreseen = pruned},
                    {"tasks.3=1", 0.5, {{Scene::long_context, 1.1}}},
                    {"tasks.4=1", 0.5, {{Scene::batch, 1.1}}},
                    {"tasks.5=1", 0.9}};
  const Found found = trials.run();
  EXPECT_EQ(found.choices, "tasks.5=1");
  EXPECT_EQ(verdicts_of(found),
            (std::vector{failed, failed, pruned, slower_elsewhere, slower_elsewhere, kept}));
  EXPECT_EQ(found.attempts[0].fault + found.attempts[1].fault, "wrongstuck");
  EXPECT_EQ(trials.runs["tasks.0=1"] + trials.runs["tasks.2=1"], 0);
}

TEST(Search, EndsWithinItsBudgetWithWhatItHasFound) {
  for (const double budget : {10, 100, 300}) {
    MadeUpTrials trials;
    for (int body = 0; body < 100; ++body)
      trials.effects.push_back({"tasks." + std::to_string(body) + "=1", 0.99});
    const Found found = trials.run(budget);
    EXPECT_LE(trials.seconds(), budget);
    EXPECT_EQ(found.choices.empty(), budget == 10);
    EXPECT_EQ(found.attempts.back().verdict, untried);
  }
}

TEST(Search, AnEarlierWinnerMustWinAgainWhateverTheBudget) {
  for (const double factor : {0.9, 1.0}) {
    MadeUpTrials trials;
    trials.effects = {{"ring_slots=4", factor}};
    EXPECT_EQ(trials.run(1, "ring_slots=4").choices, factor < 1 ? "ring_slots=4" : "");
  }
}

// A machine on which a task takes a fixed time and more for its weights, and a wait takes time too.
std::vector<TaskTimes> made_up_trace(const Plan& plan) {
  std::vector<TaskTimes> times(plan.tasks.size());
  for (int index = 0; index < count_of(times); ++index) {
    const Task& task = plan.tasks[index];
    TaskTimes& own = times[index];
    for (const Worker& worker : plan.workers)
      if (const auto at = std::ranges::find(worker.tasks, index); at != worker.tasks.end())
        own.started = own.inputs_ready = at == worker.tasks.begin() ? 0 : times[at[-1]].finished;
    for (const int wait : task.waits)
      for (const int producer : plan.events[wait].producers)
        if (times[producer].finished > own.started)
          own.inputs_ready = std::max(own.inputs_ready, times[producer].finished + 700);
    const auto* matmul =
        std::get_if<ops::Matmul>(&plan.program.bodies[plan.program.stages[task.stage].body].anchor);
    own.finished = own.inputs_ready + 500 + (matmul ? task.columns.size() * matmul->depth * matmul->arms : 0);
  }
  return times;
}

TEST(CostModel, ATraceOfOnePlanPredictsOthers) {
  const Plan plan = compile(decoder_graph(), gpu_target(6), 1);
  const CostModel model = fit_costs(plan, made_up_trace(plan));
  EXPECT_EQ(model.hand_offs.at(HandOff::polled), 700);
  std::set<std::int64_t> lengths;
  double shares = 0;
  for (int body = 0; body < count_of(model.bodies); ++body) {
    const Plan other = with_tuning(plan, {.tasks = {{body, 1}}});
    const std::int64_t length = std::ranges::max(made_up_trace(other), {}, &TaskTimes::finished).finished;
    EXPECT_NEAR(predict_step(model, other), length, 1) << body;
    lengths.insert(length);
    shares += model.bodies[body].share;
  }
  EXPECT_GE(lengths.size(), 5U);
  EXPECT_NEAR(shares, 1, 1e-9);
}

}  // namespace
}  // namespace onekernel::testing
