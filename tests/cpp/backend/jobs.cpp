#include "backend/jobs.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>

#include "base/check.h"
#include "runtime/sampling.h"
#include "support/random.h"

namespace onekernel::testing {
namespace {

std::vector<unsigned> bits_of(const std::vector<Scores>& all) {
  std::vector<unsigned> bits;
  for (const Scores& scores : all) {
    bits.push_back(std::bit_cast<unsigned>(scores.of_token));
    for (const auto& [id, value] : ranked(scores))
      bits.insert(bits.end(), {static_cast<unsigned>(id), std::bit_cast<unsigned>(value)});
  }
  return bits;
}

class Runner {
 public:
  Runner(Backend& backend, int vocabulary, const std::vector<Job>& jobs, const Habits& habits)
      : backend_(backend),
        vocabulary_(vocabulary),
        habits_(habits),
        random_(habits.seed),
        seats_(habits.seats),
        results_(jobs.size()),
        free_(habits.pages - habits.first_page) {
    std::iota(free_.begin(), free_.end(), habits.first_page);
    random_.shuffle(free_);
    for (int i = 0; i < count_of(jobs); ++i)
      waiting_.push_back({&jobs[i], &results_[i], jobs[i].cached, jobs[i].shared_pages});
  }

  std::vector<Result> run() && {
    std::vector<Report> reports;
    for (bool is_busy = true; !waiting_.empty() || std::ranges::any_of(seats_, &Progress::job);
         reports.clear()) {
      bool acted = false;
      for (int seat = 0; seat < habits_.seats; ++seat)
        if (!is_busy || random_.one_in(habits_.patience)) acted |= serve(seat);
      ensure(is_busy || acted, "the back end has stopped, though its sequences have all they need");
      is_busy = backend_.poll(reports);
      for (const Report& report : reports) take(report);
    }
    ensure(drain(backend_).empty(), "there are reports after the last ending");
    return std::move(results_);
  }

 private:
  struct Progress {
    const Job* job = nullptr;
    Result* result = nullptr;
    int cached = 0;
    std::vector<int> pages;
    bool needs_mask = false;
    bool must_leave = false;

    [[nodiscard]] int known() const { return count_of(job->prompt) + count_of(result->tokens); }
    [[nodiscard]] int end() const { return count_of(job->prompt) + job->new_tokens; }
  };

  bool add_pages(Progress& progress) {
    const int positions = habits_.stingy ? std::min(progress.cached + 2, progress.end()) : progress.end();
    const int had = count_of(progress.pages);
    while (count_of(progress.pages) * kPagePositions < positions) {
      // How many have left with their pages depends on the timing.
      for (Progress& other : waiting_)
        if (free_.empty()) drop_pages(other);
      ensure(!free_.empty(), "the test has too few pages");
      progress.pages.push_back(free_.back());
      free_.pop_back();
    }
    return count_of(progress.pages) > had;
  }

  void drop_pages(Progress& progress) {
    const auto own = progress.pages.begin() + count_of(progress.job->shared_pages);
    free_.insert(free_.end(), own, progress.pages.end());
    progress.pages.erase(own, progress.pages.end());
    progress.cached = progress.job->cached;
    if (progress.result->ending == Ending::none && progress.result->tokens.empty())
      progress.result->prompt_scores.clear();
  }

  void enter(int seat) {
    Progress& progress = seats_[seat] = waiting_.front();
    waiting_.pop_front();
    const Job& job = *progress.job;
    std::vector<int> tokens = job.prompt;
    tokens.insert(tokens.end(), progress.result->tokens.begin(), progress.result->tokens.end());
    Sequence sequence{.cached = progress.cached,
                      .given = progress.known(),
                      .prompt_length = count_of(job.prompt),
                      .end = progress.end(),
                      .wide = job.wide,
                      .most_rows = job.most_rows,
                      .stop_count = count_of(job.stop_ids),
                      .sampling = job.sampling,
                      .drafting = job.drafting};
    std::ranges::copy(job.stop_ids, std::begin(sequence.stop_ids));
    sequence.sampling.biases = count_of(job.biases);
    if (!progress.result->tokens.empty()) sequence.sampling.prompt_logprobs = kNoLogprobs;
    add_pages(progress);
    backend_.enter(seat, sequence, tokens, progress.pages, job.biases);
    progress.needs_mask = job.sampling.masked != 0;
    progress.must_leave = false;
  }

  // Does one thing that is due, if any is.
  bool serve(int seat) {
    Progress& progress = seats_[seat];
    if (progress.job == nullptr) {
      if (waiting_.empty()) return false;
      enter(seat);
    } else if (std::exchange(progress.must_leave, false)) {
      backend_.leave(seat);
    } else if (std::exchange(progress.needs_mask, false)) {
      backend_.allow(seat, progress.known(), mask_for(progress.known(), vocabulary_));
    } else {
      if (!add_pages(progress)) return false;
      backend_.grant(seat, progress.pages);
    }
    return true;
  }

  void take(const Report& report) {
    Progress& progress = seats_.at(report.seat);
    ensure(progress.job != nullptr, "the empty seat {} reports", report.seat);
    if (report.ending == Ending::left) {
      ensure(report.cached == progress.cached, "seat {} leaves with another length", report.seat);
      if (random_.one_in(2)) drop_pages(progress);
      waiting_.push_back(std::exchange(progress, {}));
      return;
    }
    // A chunk has many positions.
    if (report.cached <= progress.job->wide) progress.cached = std::max(progress.cached, report.cached - 1);
    ensure(report.cached == ++progress.cached && report.cached <= count_of(progress.pages) * kPagePositions,
           "seat {} reports position {} out of turn", report.seat, report.cached);
    Result& result = *progress.result;
    if (report.token != kNoToken) {
      ensure(report.cached == progress.known(), "seat {} chooses a token that it has", report.seat);
      result.tokens.push_back(report.token);
      result.proposed += report.proposed;
      result.accepted += report.is_accepted ? 1 : 0;
      progress.needs_mask = progress.job->sampling.masked != 0;
    }
    if (report.scores)
      (report.token == kNoToken ? result.prompt_scores : result.scores).push_back(*report.scores);
    progress.must_leave |= habits_.leave_one_in > 0 && random_.one_in(habits_.leave_one_in);
    result.ending = report.ending;
    if (report.ending == Ending::none) return;
    drop_pages(progress);
    progress = {};
  }

  Backend& backend_;
  int vocabulary_;
  Habits habits_;
  Random random_;
  std::vector<Progress> seats_;
  std::vector<Result> results_;
  std::vector<int> free_;
  std::deque<Progress> waiting_;
};

}  // namespace

bool Result::operator==(const Result& other) const {
  return tokens == other.tokens && ending == other.ending && bits_of(scores) == bits_of(other.scores) &&
         bits_of(prompt_scores) == bits_of(other.prompt_scores);
}

std::ostream& operator<<(std::ostream& out, const Result& result) {
  out << "ending " << static_cast<int>(result.ending) << ", tokens";
  for (const int token : result.tokens) out << ' ' << token;
  out << ", scores";
  for (const auto* all : {&result.prompt_scores, &result.scores})
    for (const Scores& scores : *all) out << fmt::format(" {}", scores.of_token);
  return out;
}

std::vector<unsigned> mask_for(int position, int vocabulary) {
  std::vector<unsigned> mask(ceil_div(vocabulary, 32));
  for (int id = 0; id < vocabulary; ++id)
    if (id == position % vocabulary || mixed(id * kGolden + position) % 3 == 0)
      mask[id / 32] |= 1U << id % 32;
  return mask;
}

std::vector<Result> run_jobs(Backend& backend, int vocabulary, const std::vector<Job>& jobs,
                             const Habits& habits) {
  return Runner(backend, vocabulary, jobs, habits).run();
}

std::vector<int> random_prompt(Random& random, std::int64_t length, int vocabulary) {
  std::vector<int> prompt(length);
  for (int& id : prompt) id = random.below(vocabulary);
  return prompt;
}

Job random_job(Random& random, int longest_prompt, int most_tokens, int vocabulary) {
  Job job{.prompt = random_prompt(random, random.between(1, longest_prompt), vocabulary),
          .new_tokens = random.below(most_tokens + 1),
          .most_rows = random.pick({3, 16, 16, 16})};
  if (random.one_in(3)) job.stop_ids = random_prompt(random, 3, vocabulary);
  if (random.one_in(5)) return job;
  job.sampling = {.seed = static_cast<unsigned>(random.below(1000)),
                  .temperature = random.pick({0.F, 0.7F, 1.F}),
                  .top_k = random.pick({0, 0, 5}),
                  .top_p = random.pick({1.F, 1.F, 0.6F}),
                  .masked = random.one_in(4) ? 1 : 0,
                  .logprobs = random.pick({0, 0, 0, 2}),
                  .prompt_logprobs = random.one_in(6) ? 0 : kNoLogprobs};
  if (random.one_in(3)) {
    job.sampling.frequency_penalty = 0.5F;
    job.sampling.repetition_penalty = 1.5F;
    job.biases = {{random.below(vocabulary), 3}};
  }
  return job;
}

void expect_same(const std::vector<Result>& got, const std::vector<Result>& expected) {
  for (int i = 0; i < count_of(expected); ++i) ASSERT_EQ(got.at(i), expected[i]) << "job " << i;
}

std::vector<Report> drain(Backend& backend) {
  std::vector<Report> reports;
  while (backend.poll(reports)) {
  }
  return reports;
}

std::vector<Logprob> ranked(const Scores& scores) {
  ensure(scores.count >= 0 && scores.count <= kMaxLogprobs, "there are {} logprobs", scores.count);
  std::vector<Logprob> likeliest(std::begin(scores.likeliest), std::begin(scores.likeliest) + scores.count);
  std::ranges::sort(likeliest, {}, [](const Logprob& each) { return std::pair(-each.value, each.id); });
  return likeliest;
}

}  // namespace onekernel::testing
