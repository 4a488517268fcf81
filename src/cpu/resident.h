// One model of a plan, with its memory.
#pragma once

#include "cpu/executor.h"
#include "cpu/memory.h"
#include "runtime/pack.h"

namespace onekernel::cpu {

class Resident {
 public:
  Resident(const Plan& plan, const WeightSource& weights, Instructions instructions,
           const LoadProgress& progress);

  [[nodiscard]] Executor& executor() { return executor_; }
  [[nodiscard]] const std::byte* memory() const { return memory_.data(); }

  // Of an activation, as the last step left them.
  [[nodiscard]] std::vector<float> read(int tensor, Interval rows) const;
  [[nodiscard]] const std::byte* row(int tensor, std::int64_t token) const;

  // Copies the keys and values at one place of every cache to another.
  void move_cached(int from, int to);
  // Gives Graph::carried a row of another's features, or of its own.
  void carry(const Resident& from, int token, int place);

 private:
  [[nodiscard]] std::byte* data_of(int tensor) const {
    return memory_.data() + plan_.layout.buffers[tensor].offset;
  }

  const Plan& plan_;
  Memory memory_;
  Executor executor_;
};

}  // namespace onekernel::cpu
