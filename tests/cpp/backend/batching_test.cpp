// Nothing that a sequence reports depends on who else runs, or on how the host treats it.
#include "backend/jobs.h"
#include "backend/subjects.h"
#include "support/random.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

constexpr int kManyPages = 4096;

TEST_P(OnBackend, ASequenceHasTheSameBitsAloneAndAmongOthersThatJoinAndLeave) {
  const Subject& subject = subjects().decoder;
  const int vocabulary = vocabulary_of(plan_of(subject, 1));
  const SeededWeights weights(subject.graph, 1);
  Random random(1);
  std::vector<Job> jobs(scaled(12, 150));
  for (Job& job : jobs) job = random_job(random, scaled(20, 300), scaled(5, 60), vocabulary);
  const auto backend = make(subject, weights, kManyPages, {kMaxSeats, 512});
  const std::vector<Result> alone = run_jobs(*backend, vocabulary, jobs, {.seats = 1, .pages = kManyPages});

  expect_same(run_jobs(*backend, vocabulary, jobs, {.pages = kManyPages}), alone);
  // Nor do the workers and the hand-offs matter.
  const Habits rough{.pages = kManyPages, .patience = 20, .stingy = true, .leave_one_in = scaled(25, 200)};
  expect_same(run_jobs(*make(subjects().counted_decoder, weights, kManyPages, {kMaxSeats, 512}), vocabulary,
                       jobs, rough),
              alone);
  if (is_real_gpu()) expect_same(run_jobs(*backend, vocabulary, jobs, rough), alone);
}

TEST_P(OnBackend, EverySeatKeepsItsBitsWithLatePagesLateMasksAndPreemption) {
  const Subject& subject = subjects().shared_by_three;
  const int vocabulary = kSharedByThree.heads * kSharedByThree.size;
  const auto backend = make(subject, SeededWeights(subject.graph, 2), kManyPages, {kMaxSeats, 1024});
  Random random(2);
  std::vector<Job> jobs(scaled(70, 200));
  for (Job& job : jobs) job = random_job(random, scaled(4, 40), scaled(5, 100), vocabulary);
  for (int i = 0; i < 4; ++i) jobs[i] = random_job(random, 20, 30, vocabulary);
  const std::vector<Result> alone = run_jobs(*backend, vocabulary, jobs, {.seats = 1, .pages = kManyPages});
  expect_same(run_jobs(*backend, vocabulary, jobs, {.pages = kManyPages}), alone);
  for (int seed = 0; seed < scaled(1, 8); ++seed)
    expect_same(run_jobs(*backend, vocabulary, jobs,
                         {.seats = seed % 2 == 0 ? 9 : kMaxSeats,
                          .pages = kManyPages,
                          .patience = 30,
                          .stingy = true,
                          .leave_one_in = scaled(10, 50),
                          .seed = static_cast<std::uint64_t>(seed)}),
                alone);
}

TEST_P(OnBackend, MoreSequencesThanAStepHasRowsKeepTheirBits) {
  const Subjects& all = subjects();
  std::vector<const Subject*> chosen{&all.odd};
  if (is_real_gpu())
    chosen.insert(chosen.end(), {&all.deep, &all.windowed_alone, &all.shared_by_ten, &all.large_heads});
  for (const Subject* subject : chosen) {
    const int vocabulary = vocabulary_of(plan_of(*subject, 1));
    const auto backend = make(*subject, SeededWeights(subject->graph, 4), kManyPages, {kMaxSeats, 1024});
    Random random(4);
    std::vector<Job> jobs(scaled(35, 64));
    for (Job& job : jobs)
      job = {.prompt = random_prompt(random, random.between(1, scaled(3, 900)),
                                     std::min(vocabulary, kAttentionIds)),
             .new_tokens = static_cast<int>(random.between(1, scaled(2, 40))),
             .sampling = {.logprobs = random.one_in(4) ? kNoLogprobs : 0}};
    const std::int64_t before = backend->launches();
    const std::vector<Result> together = run_jobs(*backend, vocabulary, jobs, {.pages = kManyPages});
    // The step kernel takes over once few are left.
    EXPECT_GE(backend->launches() - before, plan_of(*subject, 1).batch.exists() ? scaled(1, 2) : 1);
    expect_same(together,
                run_jobs(*backend, vocabulary, jobs, {.seats = scaled(kMaxWidth, 1), .pages = kManyPages}));
  }
}

TEST_P(OnBackend, LongSequencesThatSharePagesHaveTheBitsOfThoseThatDoNot) {
  const Subject& subject = subjects().shared_by_three;
  const int vocabulary = kSharedByThree.heads * kSharedByThree.size;
  const auto backend = make(subject, SeededWeights(subject.graph, 3), kManyPages, {kMaxSeats, 1024});
  Random random(3);
  constexpr int kSharedPages = 32;
  const std::vector<int> prefix =
      random_prompt(random, std::int64_t{kSharedPages} * kPagePositions, vocabulary);
  std::vector<int> pages(kSharedPages);
  for (int i = 0; i < kSharedPages; ++i) pages[i] = i * 5 % kSharedPages;
  backend->run({.request = {prefix.data(), count_of(prefix), 0, kMaxWidth, 0, pages.data()}});

  // They are about to begin their second or third round.
  std::vector<Job> jobs(scaled(8, 64));
  for (int i = 0; i < count_of(jobs); ++i) {
    const int shared = (i % 2 + 1) * kSharedPages / 2 - 1;
    Job& job = jobs[i] = {.new_tokens = 6,
                          .sampling = {.seed = 1, .temperature = 1, .logprobs = 0},
                          .cached = shared * kPagePositions,
                          .shared_pages = {pages.begin(), pages.begin() + shared}};
    job.prompt.assign(prefix.begin(), prefix.begin() + job.cached);
    for (const int id : random_prompt(random, random.between(11, 22), vocabulary)) job.prompt.push_back(id);
  }
  const Habits habits{.first_page = kSharedPages, .pages = kManyPages};
  const std::vector<Result> together = run_jobs(*backend, vocabulary, jobs, habits);
  Habits single = habits;
  single.seats = 1;
  expect_same(together, run_jobs(*backend, vocabulary, jobs, single));

  jobs.resize(scaled(2, 64));
  for (Job& job : jobs) {
    job.cached = 0;
    job.shared_pages.clear();
  }
  expect_same(together, run_jobs(*backend, vocabulary, jobs, habits));
}

}  // namespace
}  // namespace onekernel::testing
