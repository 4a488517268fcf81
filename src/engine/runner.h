// The thread that owns the back end and the scheduler. Other threads post commands to it, and get updates in
// their inboxes. It sleeps while nothing can run.
#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "engine/inbox.h"
#include "engine/scheduler.h"

namespace onekernel {

// For calls that have no partial result.
void throw_if_stopped(const std::stop_token& stop);
void throw_if_failed(const Update& update);

class Runner {
 public:
  // A forked process has the locks and not the thread, so there it is left as it is.
  struct Deleter {
    void operator()(Runner* runner) const;
  };
  using Pointer = std::unique_ptr<Runner, Deleter>;
  using Command = std::function<void(Scheduler&)>;
  using Borrower = std::function<void(Backend&, std::span<const int> pages)>;

  static Pointer start(std::unique_ptr<Backend> backend, int seats, PoolSize pool);

  [[nodiscard]] bool is_forked() const { return getpid() != process_; }
  // Throws InputError in a forked process, as all of the following do.
  void check_process() const;

  // Returns the first job's number. The others follow it.
  std::int64_t submit(std::vector<Job> jobs, const std::shared_ptr<Inbox>& inbox);
  std::int64_t submit(Job job, const std::shared_ptr<Inbox>& inbox);
  void post(Command command);
  void cancel(std::int64_t number);
  // Once all earlier jobs have ended, calls `use` on this thread, with pages for so many positions. Later
  // jobs wait for it. Throws an Error if it is stopped before.
  void lend(std::int64_t positions, const std::stop_token& stop, const Borrower& use);
  // It includes whatever an update has told of.
  [[nodiscard]] Stats stats() const;

 private:
  Runner(std::unique_ptr<Backend> backend, int seats, PoolSize pool);
  void run(const std::stop_token& stop);
  void deliver();

  pid_t process_ = getpid();
  std::unique_ptr<Backend> backend_;

  // The thread's own.
  Scheduler scheduler_;
  std::map<std::int64_t, std::shared_ptr<Inbox>> inboxes_;
  std::int64_t added_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable_any posted_;
  std::vector<Command> commands_;
  std::atomic<bool> has_commands_ = false;  // so that following a GPU does not keep callers from the lock
  std::int64_t submitted_ = 0;
  Stats stats_;
  std::int64_t counted_ = 0;  // jobs that `stats_` knows of

  std::jthread thread_;  // last, so that it starts after the others exist and ends before they go
};

}  // namespace onekernel
