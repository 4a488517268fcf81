// Graphs for the wide kernel, and ways to see what it has put in the cache.
#pragma once

#include <chrono>
#include <map>

#include "support/harness.h"
#include "support/oracle.h"

namespace onekernel::testing {

// For sizes that only a real GPU has the time for.
int wide_scaled(int emulated, int on_real_gpu);

struct WideSubject {
  Graph graph;
  int tokens = 0;  // in whole pages
  int workers = 2;
  // Changes to the wide kernel's source, each of a text that it must have.
  std::vector<std::pair<std::string, std::string>> edits;
  int ranks = 1;

  [[nodiscard]] Plan plan(int wide_rows = Tuning().wide_rows) const;
};

struct WideSubjects {
  WideSubject decoder;
  WideSubject odd;  // in its sizes, and it has every kind of stage
  // One expert has more tokens than a patch, and one has none. It stalls as `faulty` does.
  WideSubject mixture;
  WideSubject given;  // its attention is the mean of that field
  // Attention alone. A second one with a short window shows what the first has made of each token.
  std::vector<WideSubject> attentions;
  // Its wide kernel's window is too long by one. In a chunk of kStallingWidth, one worker never comes.
  WideSubject faulty;
  std::vector<WideSubject> random;
};
const WideSubjects& wide_subjects();

constexpr int kStallingWidth = 48;
// A plan has pages for so many sequences of its subject's tokens.
constexpr int kWideSequences = 4;

// A subject on the GPU that tests run on, with random ids and shuffled pages.
class WideRun {
 public:
  using Rows = std::map<std::string, Numbers>;

  explicit WideRun(const WideSubject& subject, int wide_rows = Tuning().wide_rows,
                   std::chrono::milliseconds wait_limit = std::chrono::seconds(wide_scaled(100, 1)));

  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] const std::vector<int>& ids() const { return ids_; }
  [[nodiscard]] std::span<const int> pages(int sequence = 0) const;

  // Takes the positions from `cached` up to `end` through the wide kernel, and one more through a step.
  // Returns where the chunks ended. With `granted`, its pages come so many at a time.
  std::vector<int> fill(int cached, int end, int granted = 0);
  // The outputs for whole pages of tokens, each from a step over what the cache holds before it. A step
  // overwrites its page, so they must be given from the last down.
  Rows probe(const std::vector<int>& page_indices);

 private:
  std::shared_ptr<const Plan> plan_;
  std::unique_ptr<Backend> backend_;
  std::vector<int> ids_;
  std::vector<int> pages_;
};

// For each subject: how the steps after its wide kernel differ from the oracle, or nothing.
std::vector<std::string> wide_faults(std::span<const WideSubject> subjects);

}  // namespace onekernel::testing
