#include "engine/runner.h"

#include <utility>

#include "base/check.h"

namespace onekernel {

void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error("stopped before the end, as the caller asked");
}

void throw_if_failed(const Update& update) {
  if (!update.error) return;
  if (update.is_device_error) throw DeviceError(*update.error);
  throw Error(*update.error);
}

void Runner::Deleter::operator()(Runner* runner) const {
  if (!runner->is_forked()) delete runner;
}

Runner::Pointer Runner::start(std::unique_ptr<Backend> backend, int seats, PoolSize pool) {
  return Pointer(new Runner(std::move(backend), seats, pool));
}

Runner::Runner(std::unique_ptr<Backend> backend, int seats, PoolSize pool)
    : backend_(std::move(backend)),
      scheduler_(*backend_, seats, pool),
      stats_(scheduler_.stats()),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Runner::check_process() const {
  require(!is_forked(), "this process was forked after the model was loaded: load it again here");
}

std::int64_t Runner::submit(std::vector<Job> jobs, const std::shared_ptr<Inbox>& inbox) {
  check_process();
  const std::scoped_lock lock(mutex_);
  const std::int64_t first = submitted_;
  for (Job& job : jobs) {
    commands_.emplace_back([this, inbox, job = std::move(job)](Scheduler& scheduler) mutable {
      inboxes_[added_] = inbox;
      scheduler.add(added_++, std::move(job));
    });
    ++submitted_;
  }
  has_commands_ = true;
  posted_.notify_one();
  return first;
}

std::int64_t Runner::submit(Job job, const std::shared_ptr<Inbox>& inbox) {
  std::vector<Job> jobs;
  jobs.push_back(std::move(job));
  return submit(std::move(jobs), inbox);
}

void Runner::post(Command command) {
  check_process();
  const std::scoped_lock lock(mutex_);
  commands_.push_back(std::move(command));
  has_commands_ = true;
  posted_.notify_one();
}

void Runner::cancel(std::int64_t number) {
  post([number](Scheduler& scheduler) { scheduler.cancel(number); });
}

void Runner::lend(std::int64_t positions, const std::stop_token& stop, const Borrower& use) {
  const auto inbox = std::make_shared<Inbox>();
  const auto pages = std::make_shared<std::vector<int>>();
  const std::int64_t number = submit({.end = static_cast<int>(positions), .loan = pages}, inbox);
  bool has_ended = false;
  const auto take = [&] {
    const Update update = inbox->take().at(0);
    has_ended = update.finish_reason.has_value();
    return update;
  };
  std::exception_ptr failure;
  try {
    inbox->wait(stop);
    throw_if_stopped(stop);
    throw_if_failed(take());
    use(*backend_, *pages);
  } catch (const DeviceError& error) {
    if (!has_ended) post([why = std::string(error.what())](Scheduler& scheduler) { scheduler.recover(why); });
    failure = std::current_exception();
  } catch (...) {
    failure = std::current_exception();
  }
  cancel(number);
  while (!has_ended && inbox->wait({})) take();
  if (failure) std::rethrow_exception(failure);
}

Stats Runner::stats() const {
  check_process();
  const std::scoped_lock lock(mutex_);
  Stats stats = stats_;
  stats.waiting += submitted_ - counted_;
  return stats;
}

void Runner::run(const std::stop_token& stop) {
  // A fault of the engine's own must not end the process, or leave a caller waiting.
  const auto guarded = [&](const auto& action) {
    try {
      action();
    } catch (const std::exception& error) {
      scheduler_.give_up(error.what());
    }
  };
  for (bool is_busy = false; !stop.stop_requested();) {
    std::vector<Command> commands;
    if (!is_busy || has_commands_) {
      std::unique_lock lock(mutex_);
      if (!is_busy) posted_.wait(lock, stop, [&] { return !commands_.empty(); });
      commands.swap(commands_);
      has_commands_ = false;
    }
    for (const Command& command : commands) guarded([&] { command(scheduler_); });
    if (scheduler_.has_changed()) {
      guarded([&] { scheduler_.schedule(); });
      deliver();
    }
    guarded([&] { is_busy = scheduler_.poll(); });
    if (scheduler_.has_changed()) {
      is_busy = true;
      deliver();
    } else {
      // A GPU runs by itself, and gives no signal when a token is ready.
      std::this_thread::yield();
    }
  }
}

void Runner::deliver() {
  {
    const std::scoped_lock lock(mutex_);
    stats_ = scheduler_.stats();
    counted_ = added_;
  }
  // A reader wakes once for a step's tokens.
  std::map<std::shared_ptr<Inbox>, std::vector<Update>> sorted;
  for (Update& update : scheduler_.take_updates()) {
    const auto inbox = inboxes_.find(update.request);
    const bool is_last = update.finish_reason.has_value();
    sorted[inbox->second].push_back(std::move(update));
    if (is_last) inboxes_.erase(inbox);
  }
  for (auto& [inbox, updates] : sorted) inbox->put(std::move(updates));
}

}  // namespace onekernel
