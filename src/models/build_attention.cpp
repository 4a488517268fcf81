// A layer's attention, and RoPE.
#include "models/builder.h"

namespace onekernel {

DecoderBuilder::Turns DecoderBuilder::turns_of(const Rope& rope) {
  if (rope.frequencies.empty()) return {};
  const auto twice = [&](const std::vector<float>& frequencies) {
    std::vector<float> values = frequencies;
    values.insert(values.end(), frequencies.begin(), frequencies.end());
    return graph_.constant(std::move(values));
  };
  const auto angles = [&] {
    const Value frequencies = twice(rope.frequencies);
    if (rope.short_context == 0) return multiply(position_, frequencies);
    const Value given = graph_.input(TokenField::given);
    const Value is_long =
        graph_.apply(Math::less, graph_.scalar(static_cast<float>(rope.short_context)), given);
    const Value if_short = graph_.apply(Math::keep, frequencies, plus(is_long, -1));
    return multiply(position_,
                    add(if_short, graph_.apply(Math::keep, twice(rope.long_frequencies), is_long)));
  };
  const Value first = angles();
  const Value cos = times(graph_.apply(Math::cos, first), rope.attention_factor);
  // Sharing a choice between two tables would store it, in a stage of its own.
  return {cos,
          times(graph_.apply(Math::sin, rope.short_context == 0 ? first : angles()), rope.attention_factor)};
}

void DecoderBuilder::prepare_ropes() {
  graph_.set_scope("rope");
  turns_ = turns_of(decoder_.rope);
  graph_.set_scope("local_rope");
  local_turns_ = turns_of(decoder_.local_rope);
}

// Of a head's first n columns, column i turns together with column i + n / 2. Any others stay as they are.
Value DecoderBuilder::rotate(Value x) {
  if (decoder_.rope.frequencies.empty()) return x;
  const auto [cos, sin] = decoder_.layers[layer_].has_local_rope ? local_turns_ : turns_;
  const std::int64_t columns = width(cos);
  const bool is_whole = columns == width(x);
  const Value straight = multiply(is_whole ? x : graph_.slice(x, -1, 0, columns), cos);
  const Value upper = graph_.apply(Math::negate, graph_.slice(x, -1, columns / 2, columns));
  const Value turned = graph_.concat({upper, graph_.slice(x, -1, 0, columns / 2)}, -1);
  const Value rotated = add(straight, multiply(turned, sin));
  return is_whole ? rotated : graph_.concat({rotated, graph_.slice(x, -1, columns, width(x))}, -1);
}

std::array<Value, 3> DecoderBuilder::project_qkv(Value x) {
  const std::int64_t q = decoder_.heads * decoder_.head_size;
  const std::int64_t kv = decoder_.kv_heads * decoder_.head_size;
  const bool bias = decoder_.qkv_bias;
  if (names_.qkv.empty())
    return {linear(x, names_.query, q, bias), linear(x, names_.key, kv, bias),
            linear(x, names_.value, kv, bias)};
  const Value all = linear(x, names_.qkv, q + 2 * kv, bias);
  return {graph_.slice(all, -1, 0, q), graph_.slice(all, -1, q, q + kv),
          graph_.slice(all, -1, q + kv, q + 2 * kv)};
}

Value DecoderBuilder::split_heads(Value x, const std::string& norm_module) {
  const bool has_norm = !norm_module.empty();
  if (has_norm && decoder_.norms_span_heads) x = norm(x, in_layer(norm_module));
  x = graph_.reshape(x, {width(x) / decoder_.head_size, decoder_.head_size});
  if (has_norm && !decoder_.norms_span_heads) x = norm(x, in_layer(norm_module));
  return decoder_.qkv_limit > 0 ? clamp(x, decoder_.qkv_limit) : x;
}

Value DecoderBuilder::attention(Value x) {
  auto [q, k, v] = project_qkv(x);
  enter("attention");
  q = rotate(split_heads(q, names_.query_norm));
  k = rotate(split_heads(k, names_.key_norm));
  v = split_heads(v, {});
  std::optional<Value> sinks;
  if (!names_.sinks.empty()) sinks = graph_.weight(in_layer(names_.sinks), {decoder_.heads}, dtype_);
  const Layer& layer = decoder_.layers[layer_];
  const Value heads =
      graph_.attention(q, k, v, layer.attention_scale, layer.window, decoder_.attention_soft_cap, sinks);
  enter("output");
  return linear(graph_.reshape(heads, {decoder_.heads * decoder_.head_size}), names_.output,
                decoder_.hidden_size, decoder_.output_bias);
}

}  // namespace onekernel
