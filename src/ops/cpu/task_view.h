// What an operator's CPU task sees: its columns, the step, and its stage's formulas and memory.
#pragma once

#include <cstddef>
#include <vector>

#include "ops/cpu/evaluator.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/scratch.h"
#include "ops/program.h"
#include "plan/task_graph.h"
#include "runtime/step.h"

namespace onekernel::cpu {

// A body, ready to run.
struct PreparedBody {
  PreparedBody(const Body& source, Instructions instructions);

  const Body* body;
  std::vector<Evaluator> prologues;
  Evaluator epilogue;
  std::int64_t workspace_size;  // enough for any of them
  Kernels kernels{};            // for the matrix or the cache, and in float32 if that is unpacked
};

// A stage, with its tensors found in memory.
struct BoundStage {
  const PreparedBody* prepared = nullptr;
  std::vector<Operand> operands;
  std::byte* output = nullptr;
  std::int64_t output_token_bytes = 0;
  const std::byte* matrix = nullptr;
  std::byte* cache = nullptr;
};

// A step, and its sequences' page tables.
struct Tokens : Step {
  const int* pages = nullptr;  // for each seat, the page of each kPagePositions positions
  std::int64_t seat_pages = 0;
  std::int64_t spare_page = 0;
  const Sequence* sequences = nullptr;  // for each seat

  [[nodiscard]] const int* pages_of(int token) const { return pages + seat[token] * seat_pages; }
};

class TaskView {
 public:
  // Takes over `scratch`, and so ends the last task that had it.
  TaskView(const BoundStage& stage, const Task& task, const Tokens& tokens, Scratch& scratch);

  [[nodiscard]] Interval columns() const { return columns_; }
  [[nodiscard]] Membership team() const { return team_; }
  [[nodiscard]] const Tokens& tokens() const { return tokens_; }
  [[nodiscard]] Scratch& scratch() const { return scratch_; }
  [[nodiscard]] const Kernels& kernels() const { return stage_.prepared->kernels; }
  [[nodiscard]] DType anchor_dtype() const { return stage_.prepared->body->anchor_dtype; }
  [[nodiscard]] const Packing& packing() const { return stage_.prepared->body->packing; }
  [[nodiscard]] const std::byte* matrix() const { return stage_.matrix; }
  [[nodiscard]] std::byte* cache() const { return stage_.cache; }

  // Evaluates a prologue. The first one's stats are kept for the token's epilogue.
  void input(int prologue, int token, Interval columns, float* out) const;
  // Rounds values to what the anchor's dtype can hold.
  void round(float* values, std::int64_t count) const;
  // Evaluates the epilogue, with `arms` results for each of the columns, and stores it.
  void finish(int token, Interval columns, const float* results = nullptr, int arms = 1,
              int expert = 0) const;
  // Stores values in the output, without the epilogue.
  void store(int token, Interval columns, const float* values) const;

 private:
  [[nodiscard]] Leaves leaves(int token, int stats_row) const;

  const BoundStage& stage_;
  Interval columns_;
  Membership team_;
  const Tokens& tokens_;
  Scratch& scratch_;
  float* workspace_ = nullptr;
  float* stats_ = nullptr;  // a row for each token, and a spare one
};

}  // namespace onekernel::cpu
