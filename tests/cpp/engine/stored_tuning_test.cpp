#include "engine/stored_tuning.h"

#include <gmock/gmock.h>

#include <fstream>

#include "cuda/gpu.h"
#include "engine/counter.h"
#include "engine/explain.h"
#include "engine/internals.h"
#include "onekernel/tune.h"

namespace onekernel::test {
namespace {

class StoredTuning : public ::testing::Test {
 protected:
  Placement placed(const EngineOptions& own, DType dtype = DType::bfloat16, const std::string& name = "One",
                   int workers = 4) const {
    const Model model = counter(dtype);
    return place(source_of(model, own), own, {},
                 [&] { return cuda::Gpu{name, testing::gpu_target(workers)}; });
  }

  std::filesystem::path store(const EngineOptions& own, const std::string& choices) const {
    const Placement placement = placed(own);
    const std::filesystem::path path = tuning_path(placement, own);
    store_tuning(path, placement.device_name, with_choices({}, choices));
    return path;
  }

  template <class Change>
  EngineOptions with(Change change) const {
    EngineOptions changed = options;
    change(changed);
    return changed;
  }

  testing::TemporaryFolder folder;
  EngineOptions options{.device = Device::cuda, .cache_dir = folder.path()};
  EngineOptions cpu{.device = Device::cpu, .threads = 2, .cache_dir = folder.path()};
};

TEST_F(StoredTuning, IsUsedForTheSameProgramAndDeviceOnly) {
  store(options, "ring_slots=3");
  const Placement tuned = placed(with([](auto& own) { own.max_model_len = 50; }));
  EXPECT_EQ(tuned.plan->ring_slots, 3);
  EXPECT_EQ(tuned.notices, std::vector<std::string>{"using the tuning for One: ring_slots=3"});
  for (const Placement& other :
       {placed(options, DType::float16), placed(options, DType::bfloat16, "Another"),
        placed(options, DType::bfloat16, "One", 5), placed(cpu),
        placed(with([](auto& own) { own.tuned = false; })),
        placed(with([](auto& own) { own.speculation.drafts = {kNgram}; })),
        placed(with([](auto& own) { own.quantization = Quantization::fp8, own.quantize_head = true; }))}) {
    EXPECT_NE(other.plan->ring_slots, 3);
    EXPECT_THAT(other.notices, ::testing::IsEmpty());
  }
}

TEST_F(StoredTuning, ExplainTakesItWithoutTheGpuUnlessATraceSaysOtherwise) {
  store(options, "ring_slots=3");
  const Model model = counter(DType::bfloat16);
  const auto slots = [&](const std::optional<std::string>& choices) {
    return plan_to_explain(source_of(model, options), testing::gpu_target(4), options, false, choices)
        .placement->plan->ring_slots;
  };
  EXPECT_EQ(slots({}), 3);
  EXPECT_EQ(slots("ring_slots=5"), 5);
  EXPECT_GT(slots(""), 5);
  EXPECT_REFUSED(slots("tasks.99=1"), "the trace's tuning is of another plan");
}

TEST_F(StoredTuning, AnEntryThatCannotBeUsedGivesANoticeAndTheDefaults) {
  const std::string usual = to_string(*placed(options).plan);
  const std::filesystem::path path = store(options, "ring_slots=3");
  const auto having = [](const std::string& choices) {
    return R"({"version": 1, "device": "One", "choices": "ring_slots=3 )" + choices + R"("})";
  };
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "damaged"},
           {having("").substr(0, 40), "damaged"},
           {"[1]", "damaged"},
           {R"({"version": 1, "device": "One", "choices": 3})", "damaged"},
           {R"({"version": 2})", "version 2"},
           {having("speed=9"), "names no knob"},
           {having("tasks.x=1"), "names no knob"},
           {having("tasks.0=0"), "from 1 to"},
           {having("queue_depth"), "from 0 to"},
           {having("tasks.99=1"), "no body 99"}}) {
    std::ofstream(path) << text;
    const Placement placement = placed(options);
    EXPECT_EQ(to_string(*placement.plan), usual);
    EXPECT_THAT(placement.notices, ::testing::ElementsAre(::testing::HasSubstr(cause))) << text;
  }
}

TEST_F(StoredTuning, RanksThatHaveReadDifferentOnesDoNotStart) {
  struct Disagreeing : cuda::RankGroup {
    [[nodiscard]] int rank() const override { return 0; }
    std::vector<std::string> all_gather(const std::string& own) override { return {own, "ring_slots=3"}; }
    void send(std::string /*message*/) override {}
    std::string receive() override { return ""; }
  };
  Placement placement = placed(options);
  placement.ranks.group = std::make_shared<Disagreeing>();
  EXPECT_REFUSED(EngineInternals::start(placement, options), "different tunings");
}

TEST_F(StoredTuning, TuneStoresExactlyWhatItReportsAndAnEngineUsesIt) {
  const Model model = counter(DType::bfloat16);
  store(cpu, "tasks.0=1");
  const Tuned tuned = tune(model, cpu, 1e-9);
  EXPECT_EQ(tuned.attempts.at(0).change, "tasks.0=1");
  EXPECT_THAT(tuned.attempts, ::testing::Each(::testing::Field(&Attempt::fault, "")));
  EXPECT_EQ(exists(tuned.entry), !tuned.choices.empty());
  EXPECT_EQ(choices_of(placed(cpu).tuning), tuned.choices);

  store(cpu, "balances_workers=0");
  Engine engine(model, cpu);
  EXPECT_EQ(engine.generate(Ids{3}, greedy(4)).token_ids, count_from(4, 4));
  EXPECT_THAT(engine.trace(2, 2).json, ::testing::HasSubstr(R"("tuning":"balances_workers=0")"));
}

TEST_F(StoredTuning, ASearchThatIsStoppedLeavesTheEntryAlone) {
  store(cpu, "tasks.0=1");
  std::stop_source stop;
  EngineOptions stopping = cpu;
  stopping.on_progress = [&, runs = 0](Phase phase, std::int64_t /*done*/, std::int64_t /*total*/) mutable {
    if (phase == Phase::tune && ++runs == 6) stop.request_stop();
  };
  EXPECT_THROW(tune(counter(DType::bfloat16), stopping, 1000, stop.get_token()), Error);
  EXPECT_EQ(choices_of(placed(cpu).tuning), "tasks.0=1");
}

}  // namespace
}  // namespace onekernel::test
