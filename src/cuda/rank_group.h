// Where a plan's ranks run.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace onekernel::cuda {

// With a process for each rank: how they reach each other. Only launches go this way, and no tensor does.
class RankGroup {
 public:
  virtual ~RankGroup() = default;

  [[nodiscard]] virtual int rank() const = 0;
  // Each rank's bytes, once all have called this. Only while a back end is made, and on that thread.
  virtual std::vector<std::string> all_gather(const std::string& own) = 0;
  // From rank 0 to all others, in order and without waiting. The last message is empty.
  virtual void send(std::string message) = 0;
  virtual std::string receive() = 0;
};

struct Ranks {
  std::vector<int> gpus;             // for each rank; by default all have the first
  std::shared_ptr<RankGroup> group;  // without one, all run in this process

  [[nodiscard]] int gpu_of(int rank) const { return gpus.empty() ? 0 : gpus.at(rank); }
  // Those that this process runs.
  [[nodiscard]] std::vector<int> local(int ranks) const;
};

// A GPU for each. Throws an InputError unless there are enough, all alike, that can reach each other's
// memory.
std::vector<int> find_gpus(int ranks);

// What each rank can have: the least over all, of a GPU's free memory shared among its ranks.
std::int64_t free_bytes(const Ranks& where = {}, int ranks = 1);

}  // namespace onekernel::cuda
