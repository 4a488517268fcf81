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

// A row or a wide chunk that has run, or a sequence that has left as it was asked to. A seat's come in order.
struct Report {
  int seat = 0;
  int cached = 0;        // positions that its pages now hold
  int token = kNoToken;  // that it chose for position `cached`
  Ending ending = Ending::none;
  // Of that token or, if the prompt is scored, of the given one there.
  std::optional<Scores> scores;
  int drafted = 0;           // of the cached positions, those that the drafts have too
  int proposed = 0;          // nodes in the tree that this row was the root of, beside it
  bool is_accepted = false;  // the row was proposed, so it took no step of its own
};

// What to tell the caller of Ending::not_finite.
constexpr const char* kNotFiniteMessage =
    "the model's logits are not finite: check its weights, or use a dtype with more range";

class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // For Sequence::wide: how many positions of a prompt are quicker through the wide kernel, in whole pages.
  // It has other bits than the steps, but they too depend on nothing but the tokens.
  [[nodiscard]] int wide_positions(int prompt_length) const;

  // The seat must be empty. `tokens` are the sequence's given ones; without penalties and drafting, the
  // cached ones may be left out. No id has two biases. It runs as far as it has pages. To choose or score
  // tokens, the plan needs the outputs kLogits and kNextToken.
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

  // Of the token loop, each of which lasts until nothing can run or another kernel is due, and of the wide
  // kernel.
  [[nodiscard]] std::int64_t launches() const { return launches_; }

  // While nothing runs: the target's steps over trees so far, and their time.
  struct Verifying {
    std::int64_t steps = 0;
    std::int64_t nanoseconds = 0;
  };
  [[nodiscard]] Verifying verifying() const;

  // While nothing runs: rows of an activation as the last step left them, [rows.size(), columns].
  virtual std::vector<float> read(int tensor, Interval rows) = 0;
  // While nothing runs: the best time of several plain reads of the first `bytes` of each rank's memory, with
  // all workers.
  virtual double plain_read_seconds(std::int64_t bytes) = 0;

  // What the mailbox and its tables take.
  static std::int64_t mail_bytes(const Plan& plan, const Capacity& capacity);

 protected:
  // With `wide_rows`, it must override start_chunk(). Its steps have up to `most_rows`.
  Backend(const Plan& plan, const Capacity& capacity, int wide_rows = 0, int most_rows = kMaxWidth);

  // `memory` has mail_bytes().
  const Mail& place_mail(void* memory);
  [[nodiscard]] const Mail& mail() const { return mail_; }
  [[nodiscard]] int seats() const { return count_of(tenants_); }
  [[nodiscard]] int vocabulary() const { return vocabulary_; }
  // From start_chunk() on.
  [[nodiscard]] const Sequence& sequence_of_chunk() const;

  virtual void start_loop(int rows, bool traced) = 0;
  // Only with a wide plan. The spans stay as they are until it has ended.
  virtual void start_chunk(int first_position, std::span<const int> ids, std::span<const int> pages);
  // After start_chunk(): takes the drafts through `positions` too, if it can. Returns how many they then
  // have. `tokens` begin at position 0, and have one more.
  virtual int add_draft_chunks(Interval positions, std::span<const int> tokens, std::span<const int> pages);
  // Lets the loop or the chunk go on, and says whether it still runs. It has ended if this throws.
  virtual bool follow_loop() = 0;
  // After that: empties the loop's seats.
  virtual void reset_loop() = 0;
  virtual std::vector<TaskTimes> read_trace() = 0;

 private:
  struct Tenant {
    bool present = false;
    Wish wish{};
    int cached = 0;
    int wide = 0;
    std::int64_t arrival = 0;

    // Until then the loop knows nothing of it.
    [[nodiscard]] bool is_wide() const { return present && cached < wide; }
    [[nodiscard]] bool is_in_loop() const { return present && cached >= wide; }
  };

  struct Chunk {
    int seat;
    int end;
    int drafted = 0;
  };

  void wish(int seat, int limit);
  void announce(bool halts);
  [[nodiscard]] bool loop_has_work() const;
  [[nodiscard]] int rows_wanted() const;
  [[nodiscard]] std::optional<Chunk> next_chunk() const;
  bool start();
  void take_reports(std::vector<Report>& reports);
  void finish_chunk(const Chunk& chunk, std::vector<Report>& reports);
  void dismiss_wide_leavers(std::vector<Report>& reports);

  std::vector<Tenant> tenants_;
  int vocabulary_;
  int wide_rows_;
  int most_rows_;
  int least_rows_;
  int loop_rows_ = kMaxWidth;
  Mail mail_{};
  HostState state_{};
  bool is_running_ = false;
  std::optional<Chunk> chunk_;  // if that is what runs
  bool loop_is_due_ = false;    // no step has run since the last chunk
  bool is_traced_ = false;
  bool has_news_ = false;  // which a loop that has ended has not seen
  std::int64_t arrivals_ = 0;
  std::int64_t launches_ = 0;
};

// Without its addresses.
Mail mail_for(const Plan& plan, const Capacity& capacity);

// The columns of the plan's logits, or 0 unless it has both kLogits and kNextToken.
int vocabulary_of(const Plan& plan);

}  // namespace onekernel
