// Speculation changes how many steps a sequence takes, and nothing that it reports.
#include <numeric>

#include "backend/jobs.h"
#include "backend/logits.h"
#include "backend/tree_subjects.h"
#include "support/mixture.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

std::vector<Job> with(Drafting drafting, std::vector<Job> jobs) {
  for (Job& job : jobs) job.drafting = drafting;
  return jobs;
}

int sum_of(const std::vector<Result>& results, int Result::* count) {
  return std::accumulate(results.begin(), results.end(), 0,
                         [&](int sum, const Result& own) { return sum + own.*count; });
}

// Returns how they fared with trees.
std::vector<Result> expect_unchanged(Backend& backend, int vocabulary, const std::vector<Job>& jobs,
                                     const Habits& habits, Drafting drafting = Drafting::always) {
  const std::vector<Result> plain =
      run_jobs(backend, vocabulary, jobs, {.seats = kMaxWidth, .pages = habits.pages});
  EXPECT_EQ(sum_of(plain, &Result::proposed), 0);
  std::vector<Result> results = run_jobs(backend, vocabulary, with(drafting, jobs), habits);
  expect_same(results, plain);
  return results;
}

constexpr int kSmallIds = 300;
constexpr int kWindowedIds = kWindowedAlone.heads * kWindowedAlone.size;

TEST_P(WithTrees, APerfectDraftIsAcceptedToTheFullDepthAndStopsWhereTheSequenceDoes) {
  const auto backend = make(tree_subjects().decoder, {.nodes = 4, .depth = 3, .branches = 1}, {kTargetSeed});
  const Habits alone{.seats = 1, .pages = kPages};
  // One token comes with the prompt, then four in each round, and two in the last.
  Job job{.prompt = {5, 6, 7, 8, 9, 10, 11, 12, 13},
          .new_tokens = 11,
          .sampling = {.seed = 3, .temperature = 1, .logprobs = 1}};
  const Result sampled = expect_unchanged(*backend, kSmallIds, {job}, alone).at(0);
  EXPECT_EQ(sampled.accepted, 7);
  EXPECT_EQ(sampled.ending, Ending::length);

  job.stop_ids = {sampled.tokens.at(2)};
  const Result stopped = run_jobs(*backend, kSmallIds, with(Drafting::always, {job}), alone).at(0);
  EXPECT_EQ(stopped.tokens, std::vector(sampled.tokens.begin(), sampled.tokens.begin() + 3));
  EXPECT_EQ(stopped.ending, Ending::stop);

  EXPECT_EQ(
      expect_unchanged(*backend, kSmallIds, {{.prompt = {1, 2}, .new_tokens = 5}}, alone).at(0).accepted, 3);
}

// A draft's few rows have code of their own. Logits that differed in any bit would show in some of these.
TEST_P(WithTrees, APerfectDraftIsRightAtEveryWidthOfItsSteps) {
  std::vector subjects{std::pair{&tree_subjects().decoder, kSmallIds}};
  if (is_real_gpu()) subjects.emplace_back(&tree_subjects().deep, 40'000);
  for (const auto& [subject, vocabulary] : subjects) {
    const auto backend = make(*subject, {.nodes = 9, .depth = 8, .branches = 1}, {kTargetSeed});
    const int rounds = scaled(2, 40);
    const Job job{.prompt = {3, 1, 4}, .new_tokens = 1 + 9 * rounds, .drafting = Drafting::always};
    EXPECT_EQ(run_jobs(*backend, vocabulary, {job}, {.seats = 1, .pages = kPages}).at(0).accepted,
              8 * rounds);
  }
}

TEST_P(WithTrees, ExpertsDraftAndVerify) {
  const auto backend = make(tree_subjects().mixture, {.nodes = 4, .depth = 3, .branches = 1}, {kTargetSeed});
  const int rounds = scaled(2, 40);
  const Job job{.prompt = {3, 1, 4},
                .new_tokens = 1 + 4 * rounds,
                .sampling = {.seed = 3, .temperature = 1, .logprobs = 0}};
  EXPECT_EQ(expect_unchanged(*backend, MixtureShape().vocabulary, {job}, {.seats = 1, .pages = kPages})
                .at(0)
                .accepted,
            3 * rounds);
}

TEST_P(WithTrees, TreesShrinkAtTheEndOfAContext) {
  const auto backend =
      make(tree_subjects().decoder, {.nodes = 4, .depth = 3, .branches = 1, .positions = 8}, {kTargetSeed});
  const Job job{.prompt = {1, 2}, .new_tokens = 10, .sampling = {.logprobs = 0}};
  // The roots at 2 and 6 have three nodes and one.
  EXPECT_EQ(expect_unchanged(*backend, kSmallIds, {job}, {.seats = 1, .pages = kPages}).at(0).proposed, 4);
}

TEST_P(WithTrees, AnyMixOfSequencesKeepsItsBitsWithAGoodOrAUselessDraft) {
  std::vector subjects{std::pair{&tree_subjects().decoder, kSmallIds}};
  if (is_real_gpu()) subjects.emplace_back(&tree_subjects().deep, 40'000);
  const bool is_quick = GetParam() == Device::cpu || is_real_gpu();
  for (const auto& [subject, vocabulary] : subjects) {
    for (const int seed : {kTargetSeed, 2}) {
      const auto backend = make(*subject, {.depth = is_quick ? 5 : 2, .has_ngram = seed == 2}, {seed});
      Random random(seed);
      std::vector<Job> jobs(is_quick ? 60 : 4);
      for (Job& job : jobs) {
        job = random_job(random, scaled(20, 300), is_quick ? 40 : 7, vocabulary);
        // The noise then outweighs the logits, so that even another model is often right, on any branch.
        if (job.sampling.temperature == 1) job.sampling.temperature = 3;
      }
      const Habits rough{
          .seats = 3, .pages = kPages, .patience = 10, .stingy = true, .leave_one_in = scaled(40, 400)};
      expect_unchanged(*backend, vocabulary, jobs, rough);
      const Habits calm{.seats = is_quick ? 1 : 3, .pages = kPages};
      EXPECT_GT(sum_of(expect_unchanged(*backend, vocabulary, jobs, calm), &Result::accepted), 0);
      if (!is_quick) continue;
      expect_unchanged(*backend, vocabulary, jobs, {.seats = 4, .pages = kPages});
      expect_unchanged(*backend, vocabulary, jobs, {.seats = 24, .pages = kPages});
      expect_unchanged(*backend, vocabulary, jobs, {.seats = 2, .pages = kPages}, Drafting::adaptive);
    }
  }
}

TEST_P(WithTrees, TwoDraftsMergeIntoTreesThatCrossPagesRoundsAndWindows) {
  const bool has_batch = GetParam() == Device::gpu;
  const bool is_quick = !has_batch || is_real_gpu();
  for (const int nodes : {kMaxWidth, has_batch ? kMaxNodes : 7}) {
    const auto backend = make(tree_subjects().windowed, {.nodes = nodes, .depth = is_quick ? 8 : 3}, {2, 3});
    Random random(nodes);
    std::vector<Job> jobs;
    for (const int length :
         is_quick ? std::vector{1, 13, 250, 290, 505, 540} : std::vector{nodes == kMaxNodes ? 252 : 298})
      jobs.push_back({.prompt = random_prompt(random, length, kAttentionIds),
                      .new_tokens = is_quick ? 60 : 9,
                      .sampling = {.seed = 1, .temperature = 1, .logprobs = 0}});
    const std::vector<Result> results =
        expect_unchanged(*backend, kWindowedIds, jobs, {.seats = 1, .pages = kPages});
    EXPECT_GT(sum_of(results, &Result::accepted), count_of(jobs) * jobs[0].new_tokens / 3);
    if (is_quick) expect_unchanged(*backend, kWindowedIds, jobs, {.pages = kPages});
  }
}

TEST_P(WithTrees, ADraftGetsTheFeaturesOfTheTokenBeforeEach) {
  const auto backend = make(tree_subjects().carrying, {.nodes = 8, .depth = 3}, {kTargetSeed});
  Random random(5);
  std::vector<Job> jobs;
  // The last ends just after its wide part, so its first round reads what that left.
  for (const int length : {5, 30, 65})
    jobs.push_back({.prompt = random_prompt(random, length, kCarryingIds),
                    .new_tokens = 9,
                    .sampling = {.seed = 2, .temperature = 0.2F, .logprobs = 0},
                    .biases = {{kCarryingIds - 1, -100}},
                    .wide = backend->wide_positions(length)});
  for (Job& job : jobs) job.sampling.frequency_penalty = 0.01F;
  for (const Result& result : expect_unchanged(*backend, kCarryingIds, jobs, {.seats = 1, .pages = kPages}))
    EXPECT_EQ(result.accepted, 6);
  jobs.assign(2, jobs[0]);
  jobs[1].prompt = random_prompt(random, 7, kCarryingIds);
  for (const Result& result : expect_unchanged(*backend, kCarryingIds, jobs, {.pages = kPages}))
    EXPECT_EQ(result.accepted, 6);
}

TEST_P(WithTrees, NgramProposesWhatFollowedBefore) {
  const auto backend = make(tree_subjects().undrafted, {.depth = 4, .has_ngram = true}, std::vector<int>{});
  const Habits alone{.seats = 1, .pages = kPages};
  // It can only go on with 7, as it did before after 6 and 7.
  Job job{
      .prompt = {6, 7, 7, 7, 7, 1, 2, 6}, .new_tokens = 5, .sampling = {.logprobs = 0}, .biases = {{7, 100}}};
  const Result repeated = expect_unchanged(*backend, 40, {job}, alone).at(0);
  EXPECT_EQ(repeated.proposed, 4);
  EXPECT_EQ(repeated.accepted, 3);
  job.prompt = {1, 2, 3};
  job.new_tokens = 2;
  EXPECT_EQ(expect_unchanged(*backend, 40, {job}, alone).at(0).proposed, 0);
}

TEST_P(WithTrees, MultiStepSamplingKeepsTheTargetsDistribution) {
  const TreeSubject& subject = tree_subjects().markov;
  const bool is_quick = GetParam() == Device::cpu || is_real_gpu();
  const auto backend = make(subject, {.nodes = 6, .depth = 2, .branches = 3}, {2});
  std::vector<float> table(std::size_t{kMarkovIds} * kMarkovIds);
  SeededWeights(subject.target, kTargetSeed)
      .read("table", 0, DType::float32, std::as_writable_bytes(std::span(table)));
  for (const Sampling& sampling :
       {Sampling{.temperature = 1}, Sampling{.temperature = 1.5F, .top_k = 5, .top_p = 0.8F}}) {
    std::vector<Job> jobs(is_quick ? 40 : 3,
                          {.prompt = {0}, .new_tokens = is_quick ? 900 : 15, .sampling = sampling});
    for (int i = 0; i < count_of(jobs); ++i) jobs[i].sampling.seed = i;
    const std::vector<Result> results =
        run_jobs(*backend, kMarkovIds, with(Drafting::always, jobs), {.seats = 3, .pages = kPages});
    EXPECT_GT(sum_of(results, &Result::accepted), count_of(jobs) * jobs[0].new_tokens / 4);
    std::vector counts(kMarkovIds, std::vector<int>(kMarkovIds));
    for (const Result& result : results)
      for (int i = 1; i < count_of(result.tokens); ++i)
        ++counts.at(result.tokens[i - 1]).at(result.tokens[i]);
    for (int id = 0; id < kMarkovIds; ++id)
      EXPECT_TRUE(follows(
          counts[id], exact_probabilities(std::span(table).subspan(id * kMarkovIds, kMarkovIds), sampling)))
          << id;
  }
}

// The context ends two tokens past the root, so the later passes renumber the rows and propose nothing.
TEST_P(WithTrees, MultiStepSamplingIsExactWithADraftThatCarriesFeatures) {
  if (GetParam() == Device::gpu && !is_real_gpu()) GTEST_SKIP() << "the emulator is too slow for the counts";
  constexpr int kIds = 3;
  constexpr int kSequences = kIds * kIds * kIds;
  TreeSubject subject = tree_subjects().carrying;
  subject.is_multi_step = true;
  const auto backend = make(subject, {.depth = 3, .branches = 2, .positions = 6}, {2});
  std::vector<float> table(std::size_t{kCarryingIds} * kCarryingIds);
  SeededWeights(subject.target, kTargetSeed)
      .read("table", 0, DType::float32, std::as_writable_bytes(std::span(table)));

  const Job job{.prompt = {7, 8, 9},
                .new_tokens = 3,
                .sampling = {.temperature = 2},
                .biases = {{0, 100}, {1, 100}, {2, 100}},
                .drafting = Drafting::always};
  std::vector<double> exact(kSequences, 1);
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    std::vector<int> tokens = job.prompt;
    for (int unit = kIds * kIds; unit > 0; unit /= kIds) {
      const int seen = std::min(count_of(tokens), 4);
      std::vector<float> logits(kIds);
      for (const int token : std::span(tokens).last(seen))
        for (int id = 0; id < kIds; ++id)
          logits[id] += table[token * kCarryingIds + id] * 4 / static_cast<float>(seen);
      exact[sequence] *=
          exact_probabilities(logits, job.sampling)[tokens.emplace_back(sequence / unit % kIds)];
    }
  }
  std::vector<Job> jobs(12'000, job);
  for (int i = 0; i < count_of(jobs); ++i) jobs[i].sampling.seed = i;
  std::vector<int> counts(kSequences);
  for (const Result& result : run_jobs(*backend, kCarryingIds, jobs, {.seats = 1, .pages = kPages}))
    ++counts.at((result.tokens.at(0) * kIds + result.tokens.at(1)) * kIds + result.tokens.at(2));
  EXPECT_TRUE(follows(counts, exact));
}

}  // namespace
}  // namespace onekernel::testing
