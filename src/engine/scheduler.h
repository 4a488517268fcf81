// Decides which jobs have seats and pages. It has no thread of its own, and one thread uses it.
//
// Jobs start in the order of their numbers, and only the newest that runs is ever pre-empted. So those that
// run are always the oldest, and the very oldest, for which the pool alone is enough, always gets on.
#pragma once

#include <map>

#include "engine/job.h"

namespace onekernel {

class Scheduler {
 public:
  // The pool must hold the longest job.
  Scheduler(Backend& backend, int seats, PoolSize pool) : backend_(&backend), seats_(seats), pool_(pool) {}

  // Each number is higher than the last. A job gets exactly one update with a finish reason, and after that
  // its number is ignored. A loan's first update says that it has the back end, and cancel() takes that back.
  void add(std::int64_t number, Job job);
  void allow(std::int64_t number, std::vector<unsigned> mask);
  void cancel(std::int64_t number);
  void fail(std::int64_t number, const std::string& error);
  // The back end has lost its seats and pages, so the jobs that had any fail.
  void recover(const std::string& error);
  // The back end is in an unknown state, so all jobs fail, now and later.
  void give_up(const std::string& error);

  // Hands out seats and pages. There is no need, and nothing new to take, unless something has changed since.
  void schedule();
  [[nodiscard]] bool has_changed() const { return has_changed_; }
  // Keeps the back end going. Returns false if nothing more will happen until one of the above is called.
  bool poll();

  std::vector<Update> take_updates();
  [[nodiscard]] Stats stats() const;

 private:
  // These two return false if nothing else should get a seat or a page for now.
  bool grant_needed();
  bool admit(Job& job);
  [[nodiscard]] std::vector<int> reusable_pages(const Job& job) const;
  [[nodiscard]] Prefix prefix_of(const std::vector<int>& found) const;
  void enter(Job& job, int seat, std::vector<int> found);
  void recompute(Job& job);
  void grant_ahead();
  void lend(Job& job);
  void grow(Job& job, int pages);
  [[nodiscard]] bool is_being_filled(int page, const PageKey& key) const;
  void take(const Report& report);
  void ask_to_leave(Job& job);
  void unseat(Job& job);
  void settle(Job& job);
  [[nodiscard]] Job* find(std::int64_t number);

  Backend* backend_;
  std::vector<Job*> seats_;
  PagePool pool_;
  std::map<std::int64_t, Job> jobs_;
  std::vector<Job*> running_;  // the oldest first
  bool has_changed_ = false;
  bool is_busy_ = false;  // the back end, whose launch lasts a little longer than its last sequence
  bool has_given_up_ = false;
  std::vector<Report> reports_;
  std::vector<Update> updates_;
  Stats totals_;
};

}  // namespace onekernel
