// A small decoder of odd sizes, and a way to drive the CPU back end with it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/cpu_backend.h"

namespace onekernel::cpu {

using Ids = std::vector<std::int32_t>;

inline constexpr int kToyVocabulary = 1031;

std::shared_ptr<Plan> toy_plan(const Target& target, DType dtype = DType::bfloat16);

// The same for every call.
Ids toy_prompt(int length);

struct Toy {
  explicit Toy(std::shared_ptr<const Plan> compiled, const Options& options = {});

  // It points into `prompt`.
  [[nodiscard]] Launch launch(const Ids& prompt, int new_tokens) const;
  Ids generate(const Ids& prompt, int new_tokens);
  // Of every token, from steps of the given widths, which repeat.
  std::vector<float> logits(const Ids& prompt, const std::vector<int>& widths);

  std::shared_ptr<const Plan> plan;
  std::unique_ptr<Backend> backend;
  std::vector<int> pages{0, 1, 2, 3};
};

}  // namespace onekernel::cpu
