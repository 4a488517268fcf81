// Evaluates a formula on the CPU: term by term, each over a run of columns, so that the loops vectorise.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ir/formula.h"

namespace onekernel::cpu {

// A tensor that a formula reads.
struct Operand {
  const std::byte* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t columns = 0;
  std::int64_t token_bytes = 0;  // from one token's row to the next; 0 for a weight
};

// What the leaves of a formula stand for, for one token.
struct Leaves {
  std::span<const Operand> operands;
  int token = 0;
  int id = 0;
  int position = 0;
  int carry = 0;
  int given = 0;
  int expert = 0;
  // A formula with stats writes them here, and an epilogue reads them.
  float* stats = nullptr;
  // For an epilogue: `arms` results for each column that is asked for.
  const float* results = nullptr;
  int arms = 1;
};

// In an order that depends only on the count.
float reduce(Reduction reduction, const float* values, std::int64_t count);

// A formula with its index maps worked out. Threads may share one.
class Evaluator {
 public:
  explicit Evaluator(Formula formula);

  // The floats that `evaluate` needs as its workspace.
  [[nodiscard]] std::int64_t workspace_size() const;

  // Writes the value at each of `columns`. If the formula has stats, they must be whole spans.
  void evaluate(const Leaves& leaves, Interval columns, float* out, float* workspace) const;

 private:
  // Columns over which an index map is linear.
  struct Run {
    Interval columns;
    std::int64_t first = 0;
    std::int64_t stride = 0;
  };
  // The terms that one root needs, in order.
  struct Pass {
    int root = 0;
    std::vector<int> uniform;  // the same in every column of a span, so computed once
    std::vector<int> varying;
  };

  static std::vector<Run> runs_of(const IndexMap& map, std::int64_t columns);
  void run_pass(const Pass& pass, const Leaves& leaves, Interval columns, float* out, float* workspace) const;
  void compute_term(int index, const Leaves& leaves, Interval columns, float* workspace) const;
  template <class Use>
  void for_each_run(int index, Interval columns, Use use) const;

  Formula formula_;
  std::vector<std::vector<Run>> runs_;  // of each term that has an index map
  std::vector<Pass> passes_;            // each stat's, then the value's
};

}  // namespace onekernel::cpu
