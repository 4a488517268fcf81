// One model of a plan, with the memory of each rank.
#pragma once

#include <memory>
#include <vector>

#include "cpu/cpu_backend.h"
#include "cpu/executor.h"
#include "cpu/memory.h"
#include "runtime/pack.h"

namespace onekernel::cpu {

class Resident {
 public:
  Resident(const Plan& plan, const WeightSource& weights, const Options& options,
           const LoadProgress& progress);

  [[nodiscard]] Executor& executor() { return executor_; }
  [[nodiscard]] const std::byte* memory(int rank) const { return memories_[rank].get(); }

  // Of the first rank's activation, as the last step left them.
  [[nodiscard]] std::vector<float> read(int tensor, Interval rows) const;
  [[nodiscard]] const std::byte* row(int tensor, std::int64_t token) const;

  // Copies the keys and values at one place of every cache to another.
  void move_cached(int from, int to);
  // Gives Graph::carried a row of another's features, or of its own.
  void carry(const Resident& from, int token, int place);

 private:
  std::vector<std::byte*> load(const WeightSource& weights, KeptMemory* kept, const LoadProgress& progress);
  [[nodiscard]] std::byte* data_of(int tensor, int rank = 0) const {
    return memories_[rank].get() + plan_.layout.buffers[tensor].offset;
  }

  const Plan& plan_;
  std::vector<std::shared_ptr<std::byte>> memories_;
  Executor executor_;
};

}  // namespace onekernel::cpu
