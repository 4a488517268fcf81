// One model on several ranks. On a real GPU they share it, unless there is one for each.
#include <gmock/gmock.h>

#include "backend/jobs.h"
#include "backend/tree_subjects.h"
#include "backend/wide_subjects.h"
#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "cuda/cuda_backend.h"
#include "cuda/driver.h"
#include "emulator/kernels.h"
#include "onekernel/error.h"
#include "support/decoder.h"
#include "support/mixture.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Ranks : public WithTrees {
 protected:
  static constexpr int kIds = 300;

  static std::vector<int> sizes() { return is_real_gpu() ? std::vector{2, 4, 8} : std::vector{2}; }

  // With 4 and 8 ranks, KV heads are repeated.
  static Graph decoder() {
    return decoder_graph({.layers = scaled(1, 3),
                          .hidden = scaled(24, 328),
                          .heads = scaled(2, 8),
                          .kv_heads = 2,
                          .intermediate = scaled(16, 808),
                          .vocabulary = kIds});
  }

  static Plan plan_for(const Graph& graph, int ranks, std::int64_t pages) {
    Target target = GetParam() == Device::cpu ? cpu_target(2) : test_target(scaled(2, kAllWorkers), ranks);
    target.ranks = ranks;
    return compile(graph, target, pages);
  }

  static std::vector<int> own_gpus(int ranks) {
    return cuda::device_count() >= ranks ? cuda::find_gpus(ranks) : std::vector<int>{};
  }

  static MakeBackend slowly_linked(const Capacity& capacity = {}, int wait_limit_ms = scaled(200, 1000)) {
    return [=](const std::shared_ptr<const Plan>& plan, const WeightSource& weights) {
      const std::chrono::microseconds delay(2);
      if (GetParam() == Device::cpu)
        return cpu::make_backend(plan, weights, {.capacity = capacity, .link_delay = delay});
      return cuda::make_backend(
          plan, loop_kernels(*plan), weights,
          {std::chrono::milliseconds(wait_limit_ms), capacity, {own_gpus(plan->target.ranks)}, delay});
    };
  }

  static Graph mixture() { return mixture_graph({.hidden = 136, .inner = 192}); }

  // A real GPU has a host with the cores to compile them all at once.
  static void compile_all() {
    if (!is_real_gpu()) return;
    [[maybe_unused]] static const auto& context = *new cuda::Context;
    std::vector<std::string> sources;
    for (const int ranks : sizes())
      for (const Graph& graph : {decoder(), mixture()})
        std::ranges::move(loop_sources(plan_for(graph, ranks, 1)), std::back_inserter(sources));
    compile_kernels(KernelKind::step, sources);
  }

  static std::vector<Graph> graphs() {
    return GetParam() == Device::gpu && is_emulated() ? std::vector{decoder()}
                                                      : std::vector{decoder(), mixture()};
  }
};
INSTANTIATE_TEST_SUITE_P(, Ranks, both_devices(), device_name);

TEST_P(Ranks, MatchTheOracleInStepsOfAnyWidth) {
  compile_all();
  const Trial trial{.seed = 1, .tokens = scaled(24, 150)};
  for (const int ranks : sizes())
    for (const Graph& graph : graphs())
      EXPECT_TRUE(matches_oracle(graph, plan_for(graph, ranks, trial.pages()), slowly_linked(), trial))
          << ranks;
}

TEST_P(Ranks, GiveASequenceTheSameBitsAloneInAStepAndInABatch) {
  compile_all();
  for (const int ranks : sizes()) {
    for (const Graph& graph : graphs()) {
      const auto plan = std::make_shared<const Plan>(plan_for(graph, ranks, kPages));
      const int ids = vocabulary_of(*plan);
      const auto backend = slowly_linked({kMaxSeats, 512})(plan, SeededWeights(graph, 2));
      Random random(2);
      std::vector<Job> jobs(scaled(19, 64));
      for (Job& job : jobs) job = random_job(random, scaled(2, 200), scaled(2, 40), ids);
      const std::vector<Result> together = run_jobs(*backend, ids, jobs, {.pages = kPages});
      jobs.resize(scaled(4, 64));
      expect_same(together, run_jobs(*backend, ids, jobs, {.seats = 1, .pages = kPages}));
      expect_same(together, run_jobs(*backend, ids, jobs,
                                     {.pages = kPages, .patience = 20, .stingy = true, .leave_one_in = 50}));
    }
  }
}

TEST_P(Ranks, EachKeepsTheAcceptedRowsOfItsOwnCache) {
  std::vector<TreeSubject> subjects;
  for (const int ranks : is_real_gpu() ? std::vector{2, 8} : sizes())
    subjects.push_back({.target = decoder(), .drafts = {draft_of(decoder())}, .workers = 1, .ranks = ranks});
  if (is_real_gpu()) compile_together(subjects);
  for (const TreeSubject& subject : subjects) {
    const auto backend =
        make(subject, {.nodes = scaled(4, 24), .depth = scaled(2, 5), .branches = 2}, {kTargetSeed});
    Job job{.prompt = {3, 1, 4},
            .new_tokens = scaled(8, 200),
            .sampling = {.seed = 3, .temperature = 1, .logprobs = 0}};
    const std::vector<Result> plain = run_jobs(*backend, kIds, {job}, {.seats = 1, .pages = kPages});
    job.drafting = Drafting::always;
    const std::vector<Result> drafted = run_jobs(*backend, kIds, {job}, {.seats = 1, .pages = kPages});
    expect_same(drafted, plain);
    EXPECT_GE(drafted.at(0).accepted, job.new_tokens / 4);
  }
}

class GpuRanks : public Ranks {};
INSTANTIATE_TEST_SUITE_P(, GpuRanks, ::testing::Values(Device::gpu), device_name);

TEST_P(GpuRanks, FillTheirCachesThroughTheWideKernel) {
  const Graph graph = decoder_graph({.hidden = scaled(24, 328),
                                     .heads = scaled(2, 8),
                                     .kv_heads = 2,
                                     .intermediate = scaled(16, 808),
                                     .vocabulary = 100});
  std::vector<WideSubject> subjects;
  for (const int ranks : sizes())
    subjects.push_back({.graph = graph, .tokens = scaled(96, 400), .workers = scaled(1, 16), .ranks = ranks});
  EXPECT_THAT(wide_faults(subjects), ::testing::Each(::testing::IsEmpty()));
}

TEST_P(GpuRanks, AllGiveUpIfAResultNeverComes) {
  const Graph graph = decoder();
  Plan plan = plan_for(graph, 2, 2);
  const auto sends = [&](int task) {
    return plan.program.bodies[plan.program.stages[plan.tasks[task].stage].body].ranks > 1;
  };
  std::erase(plan.workers[0].tasks, *std::ranges::find_if(plan.workers[0].tasks, sends));
  const auto stuck =
      slowly_linked({}, scaled(2, 100))(std::make_shared<const Plan>(plan), SeededWeights(graph, 1));
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_THAT([&] { return run_jobs(*stuck, kIds, {{{1, 2, 3}}}, {.seats = 1, .pages = 2}); },
                ThrowsMessage<DeviceError>(::testing::AllOf(HasSubstr("rank "), HasSubstr("gave up"))));
}

TEST(RanksOnGpus, AreRefusedWithoutEnoughThatReachEachOther) {
  load_test_driver();
  const int visible = cuda::device_count();
  EXPECT_THAT([&] { return cuda::find_gpus(visible + 1); }, ThrowsMessage<InputError>(HasSubstr("visible")));
  if (!is_emulated()) return;
  EXPECT_THAT(cuda::find_gpus(3), ::testing::ElementsAre(0, 1, 2));
  EXPECT_THAT([] { return cuda::find_gpus(4); },
              ThrowsMessage<InputError>(HasSubstr("GPU 0 has no peer access to GPU 3")));
}

}  // namespace
}  // namespace onekernel::testing
