// The ranks that one process runs. All ranks get the same launches, which rank 0's process sends to any
// others.
#pragma once

#include <deque>

#include "cuda/rank.h"

namespace onekernel::cuda {

struct Order {
  static constexpr int kHasFailed = -1;

  int rows = 0;  // of the token loop's kernel, or 0 for a chunk of the wide one, or kHasFailed
  bool empties = false;
  bool is_traced = false;
  int first_position = 0;
  int given = 0;
  std::vector<int> ids;
  std::vector<int> pages;
};

std::string to_message(const Order& order);
Order order_in(const std::string& message);

class LocalRanks {
 public:
  // Loads them, and connects them with all others.
  LocalRanks(const Plan& plan, const Kernel& kernel, const Options& options, const Mail& mail,
             const Weights& weights, const LoadProgress& progress);
  LocalRanks(const LocalRanks&) = delete;
  LocalRanks& operator=(const LocalRanks&) = delete;
  // Waits, since no kernel may outlive any rank's memory.
  ~LocalRanks();

  [[nodiscard]] Rank& first() { return ranks_.front(); }

  void start(Order order);
  // Once they are, it throws a DeviceError if one has given up.
  bool are_idle();
  void synchronize() const;

 private:
  void connect(const Ranks& where);

  std::deque<Rank> ranks_;
  std::vector<DeviceMemory> remote_;
  Order order_;  // what its launches refer to
  unsigned launches_ = 0;
};

}  // namespace onekernel::cuda
