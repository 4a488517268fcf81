// The threads that act as workers, and how they wait for each other.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace onekernel::cpu {

// Counts arrivals, round after round, and is never reset. A round's arrivals all come before the next one's.
// Each counter has cache lines of its own.
class alignas(128) Counter {
 public:
  // Releases what this thread wrote. `goal` is the count that completes the round.
  void arrive(std::uint32_t goal);
  // Acquires what the round's arrivals released. A waiter that `spins` stays awake for a short wait.
  void wait(std::uint32_t goal, bool spins) const;

 private:
  std::atomic<std::uint32_t> count_ = 0;
};

class Team {
 public:
  explicit Team(int size);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  // Calls job(worker) for every worker at once, with the calling thread as worker 0, and returns when all
  // have. The job must not throw. Throws InputError in a forked process, which has none of the threads.
  void run(const std::function<void(int)>& job);

  [[nodiscard]] int size() const { return size_; }
  // Whether every worker can have a core. If not, a spinning one would hold up the one that it waits for.
  [[nodiscard]] bool spins() const { return spins_; }

 private:
  void serve(int worker);
  void dismiss();
  [[nodiscard]] bool left_behind() const { return size_ > 1 && getpid() != process_; }

  Counter started_;
  Counter finished_;
  int size_;
  bool spins_;
  pid_t process_ = getpid();
  std::uint32_t round_ = 0;
  const std::function<void(int)>* job_ = nullptr;  // none tells the threads to leave
  std::vector<std::thread> threads_;
};

}  // namespace onekernel::cpu
