// What the engine asks of a back end: sequences take seats, run in steps beside each other, and report. One
// thread uses a back end at a time. The caller has checked all ids, positions and pages.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/util.h"
#include "plan/plan.h"
#include "runtime/launch.h"
#include "runtime/mailbox.h"

namespace onekernel {

struct Capacity {
  int seats = 1;                          // up to kMaxSeats
  std::optional<std::int64_t> positions;  // of one sequence; by default as many as the cache has
};

// A row that has run, or a sequence that has left as it was asked to. A seat's come in order.
struct Report {
  int seat = 0;
  int cached = 0;        // positions that its pages now hold
  int token = kNoToken;  // that it chose for position `cached`
  Ending ending = Ending::none;
  // Of that token or, if the prompt is scored, of the given one there.
  std::optional<Scores> scores;
};

// What to tell the caller of Ending::not_finite.
constexpr const char* kNotFiniteMessage =
    "the model's logits are not finite: check its weights, or use a dtype with more range";

class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // The seat must be empty. `tokens` are the sequence's given ones; without penalties, the cached ones may be
  // left out. No id has two biases. It runs as far as it has pages. To choose or score tokens, the plan needs
  // the outputs kLogits and kNextToken.
  void enter(int seat, const Sequence& sequence, std::span<const int> tokens, std::span<const int> pages,
             std::span<const Bias> biases = {});
  // Its whole page table, which begins as the last one did. Other sequences may share a page that is full.
  void grant(int seat, std::span<const int> pages);
  // The tokens that a masked sequence may choose for `position`, once it has reported the one before. Its
  // step does not wait for this: a row that finds no mask runs again later.
  void allow(int seat, int position, std::span<const unsigned> mask);
  // Ends a sequence within a step or two, unless it has ended by itself. A report says which.
  void leave(int seat);

  // Keeps the token loop going, and appends what it has reported. On a GPU it returns at once, and on the CPU
  // after a step. Returns false if nothing more will happen until one of the above is called. After an
  // exception all seats are empty, what their pages hold is unknown, and the back end can be used again.
  bool poll(std::vector<Report>& reports);

  // One greedy sequence, from start to end. All seats must be empty.
  void run(const Launch& launch);

  // Of the token loop: each lasts until nothing can run.
  [[nodiscard]] std::int64_t launches() const { return launches_; }

  // While nothing runs: rows of an activation as the last step left them, [rows.size(), columns].
  virtual std::vector<float> read(int tensor, Interval rows) = 0;
  // While nothing runs: the best time of several plain reads of the first `bytes` of the plan's memory, with
  // all workers.
  virtual double plain_read_seconds(std::int64_t bytes) = 0;

  // What the mailbox and its tables take.
  static std::int64_t mail_bytes(const Plan& plan, const Capacity& capacity);

 protected:
  Backend(const Plan& plan, const Capacity& capacity);

  // `memory` has mail_bytes().
  void place_mail(void* memory);
  [[nodiscard]] const Mail& mail() const { return mail_; }
  [[nodiscard]] int seats() const { return count_of(tenants_); }
  [[nodiscard]] int vocabulary() const { return vocabulary_; }

  virtual void start_loop(bool traced) = 0;
  // Lets it go on, and says whether it still runs. It has ended if this throws.
  virtual bool follow_loop() = 0;
  // After that: empties the loop's seats.
  virtual void reset_loop() = 0;
  virtual std::vector<TaskTimes> read_trace() = 0;

 private:
  struct Tenant {
    bool present = false;
    Wish wish{};
    int cached = 0;
  };

  void wish(int seat, int limit);
  void announce();
  void take_reports(std::vector<Report>& reports);

  std::vector<Tenant> tenants_;
  int vocabulary_;
  Mail mail_{};
  HostState state_{};
  bool is_running_ = false;
  bool is_traced_ = false;
  bool has_news_ = false;  // which a loop that has ended has not seen
  std::int64_t launches_ = 0;
};

// The columns of the plan's logits, or 0 unless it has both kLogits and kNextToken.
int vocabulary_of(const Plan& plan);

}  // namespace onekernel
