// A hand-built model whose every output is known, and a way to look at refusals.
#pragma once

#include <gtest/gtest.h>

#include "base/convert.h"
#include "onekernel/engine.h"

namespace onekernel::test {

using Ids = std::vector<std::int32_t>;

inline constexpr int kCounterTokens = 64;
inline constexpr int kCounterPositions = 100;
inline constexpr float kCounterLogit = 4;

// "one_hot" is the identity matrix, and "successor" takes column c to row c + 1.
class CounterWeights : public WeightSource {
  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    std::vector<float> values(out.size() / size_of(dtype));
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const std::int64_t row = (first + i) / kCounterTokens;
      const std::int64_t column = (first + i) % kCounterTokens;
      if (name == "one_hot" && row == column) values[i] = 1;
      if (name == "successor" && row == (column + 1) % kCounterTokens) values[i] = kCounterLogit;
    }
    convert(values.data(), DType::float32, out.data(), dtype, std::ssize(values));
  }
};

// After id n, the logit of n + 1 is kCounterLogit and the others are 0. The output "shares" is how often each
// id has occurred so far, which attention reads from the KV cache.
inline Model counter(DType dtype = DType::float32) {
  Graph g;
  const Dims square{kCounterTokens, kCounterTokens};
  const Value x = g.gather(g.weight("one_hot", square, dtype), g.input(TokenField::id));
  const Value head = g.reshape(x, {1, kCounterTokens});
  const Value zero = g.apply(Math::subtract, head, head);
  g.output("shares", g.reshape(g.attention(zero, head, head, 1), {kCounterTokens}));
  const Value logits = g.cast(g.matmul(x, g.weight("successor", square, dtype)), DType::float32);
  g.output(kLogits, logits);
  g.output(kNextToken, g.argmax(logits));
  return {.architecture = "counter",
          .graph = g,
          .weights = std::make_shared<CounterWeights>(),
          .dtype = dtype,
          .vocab_size = kCounterTokens,
          .max_positions = kCounterPositions};
}

inline EngineOptions on_cpu() { return {.device = Device::cpu, .threads = 2}; }
inline SamplingParams greedy(int tokens) { return {.max_tokens = tokens, .temperature = 0}; }

inline Ids count_from(int first, int count) {
  Ids ids;
  for (int i = 0; i < count; ++i) ids.push_back((first + i) % kCounterTokens);
  return ids;
}

template <class Action>
std::string refusal(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "it was not refused";
}

}  // namespace onekernel::test

#define EXPECT_REFUSED(expression, words) \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, words, test::refusal([&] { static_cast<void>(expression); }))
