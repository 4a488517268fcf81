// Interprets a body's terms over runs of one loop.
#pragma once

#include <span>
#include <vector>

#include "ops/cpu/scratch.h"
#include "tensor/ir/program.h"

namespace onekernel::tensor {

// Longer runs would spread the cost of interpreting further, but no longer fit in the first-level cache.
constexpr int kRun = 256;

// An element's index for each step of a run: listed, or else first + step * i.
struct Indices {
  const std::int64_t* listed = nullptr;
  std::int64_t first = 0;
  std::int64_t step = 0;

  std::int64_t operator[](int i) const { return listed ? listed[i] : first + step * i; }
};

// `values` are floats or int64s, whichever the element is computed in.
void load(Element element, const void* tensor, Indices indices, int count, void* values);
void store(Element element, void* tensor, Indices indices, int count, const void* values);

class Evaluator {
 public:
  // Where the loops are. A run starts here.
  PerLoop<std::int64_t> at{};
  // The values of Product and of each Stat, from `at` on. They follow the run's loop if the term does.
  const float* products = nullptr;
  std::vector<const void*> stats;
  // Whether a Checked term has been out of bounds.
  bool faulted = false;

  Evaluator(const Body& body, std::span<const void* const> operands, cpu::Scratch& scratch);

  // Evaluates `terms`, as terms_under gives them, for some of the next `most` steps of `loop`: at least one.
  // Returns how many.
  int evaluate(std::span<const int> terms, Loop loop, std::int64_t most);

  // A term's floats or int64s for that run.
  const void* values(int term);
  [[nodiscard]] Indices indices(int term) const;

 private:
  struct Register {
    void* data = nullptr;
    int filled = 0;       // values in `data`; fewer than the run has if they are all the same
    bool linear = false;  // it is first + step * i, whether or not any are filled
    std::int64_t first = 0;
    std::int64_t step = 0;
  };

  template <class T>
  const T* spread(int term, int count);
  void evaluate_sum(const term::Sum& sum, Register& out, int count);
  void evaluate_digit(const term::Digit& digit, Register& out, int count);
  void evaluate_clamp(const term::Clamp& clamp, Register& out, int count);
  void evaluate_checked(const term::Checked& checked, Register& out, int count);
  void evaluate_apply(const term::Apply& apply, void* out, int count);
  void evaluate_convert(const term::Convert& conversion, void* out, int count);
  bool end_run_after(std::int64_t steps, std::int64_t period);

  const Body& body_;
  std::span<const void* const> operands_;
  std::vector<Register> registers_;
  int run_ = 0;
};

}  // namespace onekernel::tensor
