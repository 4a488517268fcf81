// Runs sequences through a back end, as an engine with good or bad habits would.
#pragma once

#include <ostream>
#include <vector>

#include "runtime/backend.h"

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
};

struct Result {
  std::vector<int> tokens;
  std::vector<Scores> scores;
  std::vector<Scores> prompt_scores;
  Ending ending = Ending::none;

  // To the bit.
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

// All that it reports until nothing can run.
std::vector<Report> drain(Backend& backend);

// From the likeliest down, and of equals the lower id first.
std::vector<Logprob> ranked(const Scores& scores);

}  // namespace onekernel::testing
