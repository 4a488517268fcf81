// The samplers, on rows of logits that a table gives them.
#include "cpu/sampler.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "backend/jobs.h"
#include "backend/logits.h"
#include "backend/subjects.h"

namespace onekernel::testing {
namespace {

constexpr int kPages = 512;

// It chooses from that row of the table, and then from the next ones.
Job job_at(int row, const Sampling& sampling, int new_tokens = 1) {
  return {.prompt = std::vector(row + 1, 1), .new_tokens = new_tokens, .sampling = sampling, .cached = row};
}

class Sampler : public OnBackend {
 protected:
  struct Vocabulary {
    const LogitTable& table;
    std::unique_ptr<Backend> backend;

    [[nodiscard]] std::vector<Result> run(const std::vector<Job>& jobs) const {
      return run_jobs(*backend, table.ids(), jobs, {.pages = kPages});
    }
  };

  static Vocabulary few() {
    static const LogitTable table(kFewIds, DType::float32);
    return {table, make(subjects().few_ids, table, 4, {kMaxSeats})};
  }
  static Vocabulary many() {
    static const LogitTable table(kManyIds, DType::bfloat16);
    return {table, make(subjects().many_ids, table, 4, {kMaxSeats})};
  }

  // The first `compared` draws are also held against the CPU's sampler.
  static void expect_exact_draws(const Vocabulary& vocabulary, int draws, int compared);
};
INSTANTIATE_TEST_SUITE_P(, Sampler, both_devices(), device_name);

// Rounding may move the edge of top-p by this much.
constexpr float kTopPError = 1e-4F;

bool is_the_cpus_choice(int token, std::span<const float> logits, Sampling sampling, int position) {
  const Noise noise(sampling.seed, position);
  const auto sum = [&](int id) { return logits[id] / sampling.temperature + noise(id); };
  const float top_p = sampling.top_p;
  return std::ranges::any_of(std::array{0.F, -kTopPError, kTopPError}, [&](float error) {
    sampling.top_p = top_p < 1 ? top_p + error : 1;
    return std::abs(sum(token) - sum(cpu::sample(logits, sampling, position))) < 5e-4F;
  });
}

void Sampler::expect_exact_draws(const Vocabulary& vocabulary, int draws, int compared) {
  const std::vector<std::pair<int, Sampling>> cases = {
      {kSpread, {.temperature = 1}},
      {kSpread, {.temperature = 3, .top_k = 40}},
      {kSpread, {.temperature = 4, .top_k = 300}},
      {kSpread, {.temperature = 2, .top_p = 0.3F}},
      {kSpread, {.temperature = 2, .min_p = 0.1F}},
      {kSpread, {.temperature = 3, .top_k = 256, .top_p = 0.8F, .min_p = 0.3F}},
      {kFive, {.temperature = 0.5F, .top_k = 1'000'000}},
      {kFive, {.temperature = 1, .top_k = 9, .top_p = 0.72F}},
      {kFive, {.temperature = 1, .top_k = 3, .top_p = 0.8F}},
      {kTied, {.temperature = 2, .top_k = 5}},
      {kTied, {.temperature = 1, .top_p = 0.05F}},
      {kTied, {.temperature = 1, .min_p = 1}},
      {kFlat, {.temperature = 1, .top_k = 1, .top_p = 1e-30F}},
      {kLastOnly, {.temperature = 1, .top_k = 2, .top_p = 0.5F}},
      {kFarBelow, {.temperature = 2, .top_k = 20, .top_p = 0.95F}},
      {kClustered, {.temperature = 1, .top_k = 50}},
  };
  for (int index = 0; index < count_of(cases); ++index) {
    SCOPED_TRACE(::testing::Message() << "case " << index);
    auto [row, sampling] = cases[index];
    const std::span<const float> logits = vocabulary.table.row(row);
    std::vector<Job> jobs(draws, job_at(row, sampling));
    for (int i = 0; i < draws; ++i) jobs[i].sampling.seed = index * draws + i;
    const std::vector<Result> results = vocabulary.run(jobs);

    const std::vector<double> exact = exact_probabilities(logits, sampling);
    sampling.top_p += kTopPError;
    const std::vector<double> possible = exact_probabilities(logits, sampling);
    std::vector<int> counts(logits.size());
    for (int i = 0; i < draws; ++i) {
      const int token = results[i].tokens.at(0);
      ASSERT_GT(possible.at(token), 0) << "id " << token;
      ASSERT_TRUE(i >= compared || is_the_cpus_choice(token, logits, jobs[i].sampling, row + 1))
          << "draw " << i;
      ++counts[token];
    }
    EXPECT_TRUE(follows(counts, exact));
  }
}

TEST_P(Sampler, DrawsFollowTheExactProbabilitiesAndAreTheCpus) {
  expect_exact_draws(few(), GetParam() == Device::cpu ? 5000 : scaled(96, 10'000), 1000);
}

TEST_P(Sampler, DrawsFromAVocabularyOfManyPartsDoSoToo) {
  expect_exact_draws(many(), GetParam() == Device::cpu ? 30 : scaled(3, 2000), 30);
}

TEST_P(Sampler, LogprobsAreThoseOfTheModelsOwnLogitsWithTheLowerIdOfEqualsFirst) {
  std::vector<Job> jobs;
  for (int row = kSpread; row <= kClosePairs; ++row) {
    jobs.push_back(job_at(row, {.temperature = 0.5F, .top_k = 4, .presence_penalty = 1, .logprobs = 20}));
    jobs.push_back(job_at(row, {.masked = row == kLastOnly || row == kFive ? 0 : 1, .logprobs = row % 3}));
  }
  for (const Vocabulary& vocabulary : {few(), many()}) {
    const std::vector<Result> results = vocabulary.run(jobs);
    for (int i = 0; i < count_of(jobs); ++i)
      EXPECT_TRUE(are_exact(results[i].scores.at(0), vocabulary.table.row(jobs[i].cached),
                            results[i].tokens.at(0), jobs[i].sampling.logprobs))
          << "job " << i << " of " << vocabulary.table.ids() << " ids";
  }
}

TEST_P(Sampler, APromptsScoresAreThoseOfEachNextToken) {
  const Vocabulary vocabulary = few();
  const std::vector<int> prompt{9, 600, 255, 7, 0, 3, 44, 251};
  const std::vector<Job> jobs{{prompt, 0, {.prompt_logprobs = 3}},
                              {.prompt = {9, 8, 0}, .sampling = {.prompt_logprobs = 0}, .most_rows = 1}};
  const std::vector<Result> results = vocabulary.run(jobs);
  for (int i = 0; i < count_of(jobs); ++i) {
    EXPECT_EQ(results[i].tokens.size(), jobs[i].new_tokens);
    EXPECT_TRUE(results[i].scores.empty());
    ASSERT_EQ(results[i].prompt_scores.size(), jobs[i].prompt.size() - 1);
    for (int row = 0; row + 1 < count_of(jobs[i].prompt); ++row)
      EXPECT_TRUE(are_exact(results[i].prompt_scores[row], vocabulary.table.row(row), jobs[i].prompt[row + 1],
                            jobs[i].sampling.prompt_logprobs))
          << "job " << i << ", row " << row;
  }
}

// Each choice is the largest logit once it has been adjusted and masked.
std::vector<int> greedy_tokens(const Job& job, const LogitTable& table) {
  std::vector<int> tokens;
  while (count_of(tokens) < job.new_tokens) {
    const int position = count_of(job.prompt) + count_of(tokens);
    const std::span<const float> row = table.row(position - 1);
    std::vector<double> logits(row.begin(), row.end());
    for (const auto& [id, value] : job.biases) logits[id] += value;
    std::map<int, int> uses;
    for (const int id : job.prompt) uses[id] = 0;
    for (const int id : tokens) ++uses[id];
    for (const auto& [id, count] : uses) {
      logits[id] *= std::pow(job.sampling.repetition_penalty, logits[id] > 0 ? -1 : 1);
      if (count > 0)
        logits[id] -= job.sampling.presence_penalty + double{job.sampling.frequency_penalty} * count;
    }
    const std::vector<unsigned> mask = mask_for(position, table.ids());
    for (int id = 0; id < table.ids(); ++id)
      if (job.sampling.masked != 0 && (mask[id / 32] >> id % 32 & 1) == 0) logits[id] = -INFINITY;
    tokens.push_back(static_cast<int>(std::ranges::max_element(logits) - logits.begin()));
  }
  return tokens;
}

TEST_P(Sampler, PenaltiesBiasesAndMasksMoveTheGreedyChoice) {
  for (const Vocabulary& vocabulary : {few(), many()}) {
    const int ids = vocabulary.table.ids();
    const int count = ids == kFewIds ? 24 : scaled(3, 24);
    std::vector<Job> jobs;
    for (const Sampling& sampling : std::initializer_list<Sampling>{
             {.presence_penalty = 0.9F},
             {.frequency_penalty = 0.31F},
             {.repetition_penalty = 1.9F},
             {.masked = 1},
             {.presence_penalty = -0.2F, .frequency_penalty = 0.43F, .repetition_penalty = 1.3F},
             {}}) {
      jobs.push_back(job_at(kFirstPlainRow, sampling, count));
      // The likeliest, which only the repetition penalty minds in a prompt.
      jobs.back().prompt[0] = jobs.back().prompt[5] = 3;
    }
    jobs[4].biases = {{ids - 1, 31.3F}, {3, -0.6F}};
    for (int i = 0; i < std::min(kMaxBiases, ids); ++i)
      jobs[5].biases.push_back({i, i == 590 ? 40.F : -100.F});
    // The second time, each seat has another's history in it.
    for (int pass = 0; pass < (ids == kFewIds ? 2 : 1); ++pass, std::ranges::reverse(jobs)) {
      const std::vector<Result> results = vocabulary.run(jobs);
      for (int i = 0; i < count_of(jobs); ++i)
        EXPECT_EQ(results[i].tokens, greedy_tokens(jobs[i], vocabulary.table))
            << "job " << i << " of " << ids << " ids";
    }
  }
}

TEST_P(Sampler, BiasesAndMasksComeBeforeTheTemperatureAndTheFilters) {
  const Vocabulary vocabulary = few();
  const Sampling sampling{.temperature = 2, .top_k = 6, .masked = 1};
  std::vector<Job> jobs(GetParam() == Device::cpu ? 3000 : scaled(100, 3000), job_at(kSpread, sampling));
  const std::vector<Bias> biases{{1, 9.F - vocabulary.table.row(kSpread)[1]}};
  for (int i = 0; i < count_of(jobs); ++i) {
    jobs[i].sampling.seed = i;
    jobs[i].biases = biases;
  }
  std::vector<float> logits(kFewIds, -INFINITY);
  const std::vector<unsigned> mask = mask_for(kSpread + 1, kFewIds);
  for (int id = 0; id < kFewIds; ++id)
    if ((mask[id / 32] >> id % 32 & 1) != 0) logits[id] = id == 1 ? 9 : vocabulary.table.row(kSpread)[id];
  const std::vector<double> exact = exact_probabilities(logits, sampling);
  std::vector<int> counts(kFewIds);
  for (const Result& result : vocabulary.run(jobs)) {
    ASSERT_GT(exact.at(result.tokens.at(0)), 0);
    ++counts[result.tokens[0]];
  }
  EXPECT_TRUE(follows(counts, exact));
}

TEST_P(Sampler, LogitsThatAreNotFiniteEndTheirOwnSequenceAlone) {
  std::vector<Job> jobs{job_at(kLastOnly, {}), job_at(kAllNan, {}), job_at(kImpossible, {})};
  for (const int row : {kHasNan, kHasInfinity, kAllNan, kImpossible})
    for (const Sampling& sampling : {Sampling{.logprobs = 2}, {.temperature = 1, .top_k = 3, .top_p = 0.5F}})
      jobs.push_back(job_at(row, sampling));
  for (const Vocabulary& vocabulary : {few(), many()}) {
    const std::vector<Result> results = vocabulary.run(jobs);
    EXPECT_THAT(results[0].tokens, ::testing::ElementsAre(vocabulary.table.ids() - 1));
    for (int i = 1; i < count_of(jobs); ++i)
      EXPECT_EQ(results[i], Result{.ending = Ending::not_finite}) << "job " << i;
  }
}

TEST(Noise, OfNeighbouringSeedsPositionsAndIdsIsIndependentAndGumbel) {
  constexpr int kSide = 8;
  const auto cell = [](int seed, int position, int id) {
    return std::min(kSide - 1, static_cast<int>(kSide * std::exp(-std::exp(-Noise(seed, position)(id)))));
  };
  // The last three trade one for another.
  for (const auto [seed, position, id] :
       {std::array{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {1, -1, 0}, {0, 1, -1}, {1, 0, -1}}) {
    std::vector<int> counts(std::size_t{kSide} * kSide);
    for (int i = 0; i < 32 * 32 * 32; ++i) {
      const int a = i % 32 * 2 + 1;
      const int b = i / 32 % 32 * 2 + 1;
      const int c = i / 1024 * 2 + 1;
      ++counts[cell(a, b, c) * kSide + cell(a + seed, b + position, c + id)];
    }
    EXPECT_TRUE(follows(counts, std::vector(counts.size(), 1.0 / (kSide * kSide)))) << seed << position << id;
  }
}

TEST(ChiSquared, TellsASlightlyWrongTemperature) {
  const LogitTable table(kFewIds, DType::float32);
  std::vector<int> counts(kFewIds);
  for (unsigned seed = 0; seed < 5000; ++seed) ++counts[cpu::sample(table.row(kSpread), {seed, 1.15F}, 1)];
  EXPECT_FALSE(follows(counts, exact_probabilities(table.row(kSpread), {.temperature = 1})));
}

}  // namespace
}  // namespace onekernel::testing
