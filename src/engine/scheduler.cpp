#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

namespace onekernel {
namespace {

// The device cannot ask for pages, so it gets up to this many ahead of need. More would carry it over a
// longer pause of this thread, but a grant cannot be taken back, and may evict a prefix for nothing.
constexpr std::int64_t kMostPagesAhead = 1024 / kPagePositions;

}  // namespace

void Scheduler::add(std::int64_t number, Job job) {
  Job& added = jobs_.emplace(number, std::move(job)).first->second;
  added.news.request = number;
  added.is_long = added.has_outgrown();
  if (!added.is_scoring()) added.wide = backend_->wide_positions(added.prompt_length);
  if (has_given_up_) added.fail(totals_.failure.value_or(""), true);
  settle(added);
}

void Scheduler::allow(std::int64_t number, std::vector<unsigned> mask) {
  Job* job = find(number);
  if (job == nullptr) return;
  job->mask = std::move(mask);
  if (job->seat != kNoSeat && !job->is_leaving) backend_->allow(job->seat, count_of(job->tokens), job->mask);
}

void Scheduler::cancel(std::int64_t number) {
  Job* job = find(number);
  if (job == nullptr) return;
  job->end_with(FinishReason::abort);
  if (job->loan) unseat(*job);
  settle(*job);
}

void Scheduler::fail(std::int64_t number, const std::string& error) {
  if (Job* job = find(number)) job->fail(error);
  cancel(number);
}

void Scheduler::recover(const std::string& error) {
  totals_.failure = error;
  has_changed_ = true;
  while (!running_.empty()) {
    Job& job = *running_.front();
    job.fail(error, true);
    unseat(job);
    settle(job);
  }
  pool_.forget();
}

void Scheduler::give_up(const std::string& error) {
  has_given_up_ = true;
  recover(error);
  while (!jobs_.empty()) {
    Job& job = jobs_.begin()->second;
    job.fail(error, true);
    settle(job);
  }
}

void Scheduler::schedule() {
  has_changed_ = false;
  if (!grant_needed()) return;
  auto next = running_.empty() ? jobs_.begin() : jobs_.upper_bound(running_.back()->news.request);
  while (next != jobs_.end() && admit(next->second)) ++next;
  grant_ahead();
}

bool Scheduler::grant_needed() {
  for (Job* job : running_) {
    // A loan has the back end alone. One that was pre-empted must be in line again before any other starts.
    if (job->loan || (job->is_leaving && !job->outcome)) return false;
    if (job->is_leaving) continue;
    grow(*job, job->pages_now());
    if (count_of(job->pages) >= job->pages_now()) continue;
    // The newest just waits: it gets a page when an older one ends, or is pre-empted when that needs one.
    if (job != running_.back() && std::ranges::none_of(running_, &Job::is_leaving)) {
      ask_to_leave(*running_.back());
      ++totals_.preemptions;
    }
    return false;
  }
  return true;
}

bool Scheduler::admit(Job& job) {
  if (job.loan) {
    if (running_.empty() && !is_busy_) lend(job);
    return false;
  }
  const auto seat = std::ranges::find(seats_, nullptr);
  if (seat == seats_.end()) return false;

  std::vector<int> found = reusable_pages(job);
  // Prompts are read one after another, so waiting for a page is sooner than filling it again.
  if (const int next = count_of(found);
      job.may_reuse(next) && is_being_filled(next, job.key_of(next, prefix_of(found))))
    return false;
  const auto shared = std::ranges::count_if(found, [&](int page) { return pool_.is_used(page); });
  // Without a page in reserve for each that is on its last one, it would soon be pre-empted.
  const auto reserve = std::ranges::count_if(running_, [](const Job* other) {
    return count_of(other->pages) == other->pages_now() && other->pages_now() < other->pages_ever();
  });
  if (job.pages_now() - shared + reserve > pool_.available()) return false;

  running_.push_back(&job);
  enter(job, static_cast<int>(seat - seats_.begin()), std::move(found));
  return true;
}

std::vector<int> Scheduler::reusable_pages(const Job& job) const {
  std::vector<int> found;
  while (job.may_reuse(count_of(found))) {
    const std::optional<int> page = pool_.find(job.key_of(count_of(found), prefix_of(found)));
    if (!page) break;
    found.push_back(*page);
  }
  return found;
}

Prefix Scheduler::prefix_of(const std::vector<int>& found) const {
  return found.empty() ? kEmptyPrefix : pool_.prefix_of(found.back());
}

void Scheduler::enter(Job& job, int seat, std::vector<int> found) {
  for (const int page : found) pool_.share(page);
  job.published = count_of(found);
  job.drafted = static_cast<int>(
      std::ranges::find_if(found, [&](int page) { return !pool_.is_drafted(page); }) - found.begin());
  job.prefix = prefix_of(found);
  job.pages = std::move(found);
  grow(job, job.pages_now());
  job.seat = seat;
  seats_[seat] = &job;
  const int cached = job.published * kPagePositions;
  if (!std::exchange(job.has_run, true)) {
    job.news.cached_tokens = cached;
    totals_.cached_tokens += cached;
    totals_.prompt_tokens += job.prompt_length;
  }
  backend_->enter(job.seat, job.sequence(cached), job.tokens, job.pages, job.biases);
  if (!job.mask.empty()) backend_->allow(job.seat, count_of(job.tokens), job.mask);
}

// It keeps its seat, since those that run must stay the oldest. Where others still use the pages that it
// gives up, it may get too few new ones, and then waits for them like any job that runs.
void Scheduler::recompute(Job& job) {
  const int seat = std::exchange(job.seat, kNoSeat);
  pool_.release(std::exchange(job.pages, {}));
  enter(job, seat, reusable_pages(job));
}

// By a job that needs nothing more for that, neither a page nor a mask.
bool Scheduler::is_being_filled(int page, const PageKey& key) const {
  return std::ranges::any_of(running_, [&](const Job* job) {
    return job->gives_prefix && !job->is_leaving && job->published == page &&
           (page + 1) * kPagePositions < count_of(job->tokens) && job->key_of(page, job->prefix) == key;
  });
}

void Scheduler::lend(Job& job) {
  grow(job, Job::pages_for(job.end));
  *job.loan = job.pages;
  job.seat = 0;
  running_.push_back(&job);
  updates_.push_back(job.take_news());
}

void Scheduler::grant_ahead() {
  // Half of what is left stays for those that come later.
  const std::int64_t rivals = std::min(std::ssize(jobs_), std::ssize(seats_));
  const std::int64_t fair = rivals <= 1 ? kMostPagesAhead : pool_.available() / (2 * rivals);
  const auto ahead = static_cast<int>(std::clamp<std::int64_t>(fair, 1, kMostPagesAhead));
  // In large portions, since the device has to read each change.
  for (Job* job : running_)
    if (!job->loan && !job->is_leaving && 2 * (count_of(job->pages) - job->pages_now()) < ahead)
      grow(*job, std::min(job->pages_now() + ahead, job->pages_ever()));
}

// As far as the pool allows.
void Scheduler::grow(Job& job, int pages) {
  const std::size_t had = job.pages.size();
  while (count_of(job.pages) < pages && pool_.available() > 0) job.pages.push_back(pool_.take());
  if (job.seat != kNoSeat && job.pages.size() > had) backend_->grant(job.seat, job.pages);
}

bool Scheduler::poll() {
  if (has_given_up_ || (!running_.empty() && running_.front()->loan)) return false;
  reports_.clear();
  const bool was_busy = std::exchange(is_busy_, false);
  try {
    is_busy_ = backend_->poll(reports_);
  } catch (const std::exception& error) {
    recover(error.what());
  }
  totals_.launches = backend_->launches();
  for (const Report& report : reports_) take(report);
  if (was_busy && !is_busy_) has_changed_ = true;
  return is_busy_;
}

void Scheduler::take(const Report& report) {
  Job& job = *seats_.at(report.seat);
  if (report.ending != Ending::left) {
    totals_.failure.reset();
    if (std::exchange(job.last_launch, totals_.launches) != totals_.launches) ++job.news.launches;
    // What the device chose after the job's end is dropped.
    if (!job.outcome) {
      const bool has_token = job.take(report);
      totals_.generated_tokens += has_token ? 1 : 0;
      totals_.trees += has_token && report.proposed > 0 ? 1 : 0;
      totals_.draft_tokens += has_token ? report.proposed : 0;
      totals_.accepted_tokens += has_token && report.is_accepted ? 1 : 0;
      for (; job.drafted < report.drafted / kPagePositions; ++job.drafted)
        pool_.mark_drafted(job.pages[job.drafted]);
      if (has_token && !job.outcome) updates_.push_back(job.take_news());
      for (; job.gives_prefix && job.published < report.cached / kPagePositions; ++job.published)
        job.prefix = pool_.publish(job.pages[job.published], job.key_of(job.published, job.prefix));
    }
  }
  // On a GPU, a value that is not finite also spoils earlier tokens of its step or chunk, whose pages may be
  // kept.
  if (report.ending == Ending::not_finite) pool_.forget();
  const bool has_outgrown = !job.outcome && job.has_outgrown();
  if (has_outgrown) {
    job.is_long = true;
    job.wide = backend_->wide_positions(count_of(job.tokens));
  }
  if (has_outgrown && !job.is_leaving) {
    recompute(job);
  } else if (report.ending != Ending::none) {
    unseat(job);
  }
  settle(job);
}

void Scheduler::ask_to_leave(Job& job) {
  job.is_leaving = true;
  backend_->leave(job.seat);
}

void Scheduler::unseat(Job& job) {
  if (job.seat == kNoSeat) return;
  seats_[std::exchange(job.seat, kNoSeat)] = nullptr;
  std::erase(running_, &job);
  pool_.release(std::exchange(job.pages, {}));
  job.is_leaving = false;
}

// After any change to a job. One that has its outcome leaves its seat, and is then gone.
void Scheduler::settle(Job& job) {
  has_changed_ = true;
  if (!job.outcome) return;
  if (job.seat != kNoSeat) {
    ask_to_leave(job);
    return;
  }
  job.news.finish_reason = job.outcome;
  updates_.push_back(job.take_news());
  jobs_.erase(updates_.back().request);
}

Job* Scheduler::find(std::int64_t number) {
  const auto found = jobs_.find(number);
  return found != jobs_.end() ? &found->second : nullptr;
}

std::vector<Update> Scheduler::take_updates() { return std::exchange(updates_, {}); }

Stats Scheduler::stats() const {
  Stats stats = totals_;
  stats.running = std::ssize(running_);
  stats.waiting = std::ssize(jobs_) - stats.running;
  stats.pages = pool_.size();
  stats.used_pages = pool_.used();
  stats.cached_pages = pool_.cached();
  return stats;
}

}  // namespace onekernel
