// A rank group whose messages Python carries, through torch.distributed.
#pragma once

#include <nanobind/nanobind.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "cuda/rank_group.h"

namespace onekernel::python {

// Rank 0's messages, until a Python thread takes them: the engine's own never touch Python. Copies are the
// same box.
class Outbox {
 public:
  void put(std::string message) const;
  // With the GIL, for one thread.
  [[nodiscard]] std::string take() const;

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable posted;
    std::deque<std::string> messages;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

class ProcessGroup final : public cuda::RankGroup {
 public:
  // With the GIL. `peers` is an onekernel._ranks.Peers, which must live until the engine has been made.
  explicit ProcessGroup(nanobind::handle peers);

  [[nodiscard]] int rank() const override { return rank_; }
  std::vector<std::string> all_gather(const std::string& own) override;
  void send(std::string message) override { outbox_.put(std::move(message)); }
  std::string receive() override;

 private:
  nanobind::handle peers_;
  int rank_;
  Outbox outbox_;
};

void bind_ranks(nanobind::module_& m);

}  // namespace onekernel::python
