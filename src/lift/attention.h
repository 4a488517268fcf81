// Follows a product of queries and keys through its scale, mask and softmax to the product with the values.
#pragma once

#include <map>
#include <optional>

#include "lift/leaves.h"
#include "lift/mask.h"

namespace onekernel::lift {

// A tensor on the way from the first product to the second.
struct Scores {
  enum class Phase : std::uint8_t { scores, maximum, exponentials, total, inverse_total, shares, emptiness };
  Phase phase = Phase::scores;
  Layout layout;     // its columns are the heads
  Value origin = 0;  // the trace's value for the product, and later for the exponentials

  // Both have a run of `size` columns for each head.
  Rows queries;
  Rows keys;
  std::int64_t size = 0;

  // The scores are factor * scale * s + bias, where s is q·k, or tanh(inner_scale * q·k).
  float scale = 1;
  std::optional<float> inner_scale;
  std::optional<Value> factor;
  std::optional<Value> bias;
  bool is_shifted = false;  // by each row's maximum
  // In place of those, from the sinks or the exponentials on.
  Mask mask;
  // In the step graph. They are the last key, until a view drops that.
  std::optional<Value> sinks;
};

class AttentionReader {
 public:
  AttentionReader(const Trace& trace, Fixed& fixed, RowWriter& writer, Leaves& leaves, DType dtype);

  [[nodiscard]] bool holds(Value value) const { return scores_.contains(value); }

  // Each takes a value of the trace, and throws an InputError if that is not part of a softmax attention.
  void begin(Value product, const PerToken& queries, const PerToken& keys);
  void follow(Value value);
  PerToken end(Value product, const PerToken& values);

 private:
  [[noreturn]] static void refuse_weights();
  static void require_softmax(bool condition);
  void add_alibi(Scores& scores, float scale);
  Rows padded(const Rows& rows, std::int64_t heads, std::int64_t size);

  // In scores.cpp.
  Scores viewed(const tensor::Node& node);
  Scores reduced(const tensor::Node& node);
  Scores combined(const tensor::Node& node);
  Scores changed(Value value);
  Scores masked(const tensor::Node& node, int side);
  Scores scaled(Scores scores, tensor::Function function, Value operand);
  Scores exponentials(Value value);
  Mask mask_of(const Scores& scores, Value like);
  [[nodiscard]] std::optional<Removed> without_keys(const Scores& scores) const;
  Value widened(Value value);
  Value filled(float number, Value like);

  // In sinks.cpp.
  Scores with_sinks(Value value);

  const tensor::Graph& graph_;
  Fixed& fixed_;
  RowWriter& writer_;
  Leaves& leaves_;
  DType dtype_;
  std::int64_t length_;
  std::map<Value, Scores> scores_;
  std::map<Grid, Mask> masks_;
};

}  // namespace onekernel::lift
