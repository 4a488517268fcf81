// Runs sequences through a back end, as an engine with good or bad habits would.
#pragma once

#include <ostream>
#include <vector>

#include "runtime/backend.h"
#include "support/random.h"

namespace onekernel::testing {

struct Job {
  std::vector<int> prompt;
  int new_tokens = 1;
  Sampling sampling;  // without the count of its biases
  std::vector<Bias> biases;
  std::vector<int> stop_ids;
  int most_rows = kMaxWidth;
  int wide = 0;
  // Positions that are in the cache already, and the pages that hold them if the graph has any attention.
  int cached = 0;
  std::vector<int> shared_pages;
  Drafting drafting = Drafting::never;
};

struct Result {
  std::vector<int> tokens;
  std::vector<Scores> scores;
  std::vector<Scores> prompt_scores;
  Ending ending = Ending::none;
  int proposed = 0;
  int accepted = 0;

  // To the bit, but for how speculation fared.
  bool operator==(const Result& other) const;
};
std::ostream& operator<<(std::ostream& out, const Result& result);

struct Habits {
  int seats = kMaxSeats;
  // The pages from here up to `pages` are free.
  int first_page = 0;
  int pages = 0;
  int patience = 1;  // it does each thing that is due once in so many looks, or when nothing else can happen
  bool stingy = false;   // with pages: one at a time, when the last is nearly full
  int leave_one_in = 0;  // reports; the sequence comes back later, with its pages or without
  std::uint64_t seed = 0;
};

// What a masked job may choose for a position: about a third of the ids.
std::vector<unsigned> mask_for(int position, int vocabulary);

std::vector<Result> run_jobs(Backend& backend, int vocabulary, const std::vector<Job>& jobs,
                             const Habits& habits);

std::vector<int> random_prompt(Random& random, std::int64_t length, int vocabulary);
// Most ask for scores, which change with any bit of the logits.
Job random_job(Random& random, int longest_prompt, int most_tokens, int vocabulary);
void expect_same(const std::vector<Result>& got, const std::vector<Result>& expected);

// All that it reports until nothing can run.
std::vector<Report> drain(Backend& backend);

// From the likeliest down, and of equals the lower id first.
std::vector<Logprob> ranked(const Scores& scores);

}  // namespace onekernel::testing
