#include "models/builder.h"

#include "base/check.h"

namespace onekernel {

void DecoderBuilder::enter(std::string_view part) {
  graph_.set_scope(fmt::format("layers.{}.{}", layer_, part));
}

std::string DecoderBuilder::in_layer(const std::string& module) const {
  return fmt::format("{}.{}", layer_module_, module);
}

Value DecoderBuilder::clamp(Value x, float limit) {
  x = graph_.apply(Math::maximum, x, graph_.scalar(-limit));
  return graph_.apply(Math::minimum, x, graph_.scalar(limit));
}

Value DecoderBuilder::add_bias(Value x, const std::string& module) {
  return add(x, graph_.weight(module + ".bias", {width(x)}, dtype_));
}

Value DecoderBuilder::linear(Value x, const std::string& module, std::int64_t outputs, bool bias) {
  const std::string name = in_layer(module);
  const Value matrix = decoder_.transposed ? graph_.transpose(weight(name, {width(x), outputs}))
                                           : weight(name, {outputs, width(x)});
  const Value product = graph_.matmul(x, matrix);
  return bias ? add_bias(product, name) : product;
}

Value DecoderBuilder::inverse_rms(Value x) {
  return graph_.apply(Math::rsqrt, plus(mean(multiply(x, x)), decoder_.norm_epsilon));
}

Value DecoderBuilder::norm(Value x, const std::string& module) {
  x = graph_.cast(x, DType::float32);
  if (decoder_.norm == Norm::layer) x = graph_.apply(Math::subtract, x, mean(x));
  x = multiply(x, inverse_rms(x));
  // In 16 bits, the sum would lose most of a small weight.
  if (decoder_.norm == Norm::rms_plus_one)
    return graph_.cast(multiply(x, plus(graph_.cast(weight(module, {width(x)}), DType::float32), 1)), dtype_);
  x = graph_.cast(x, dtype_);
  x = multiply(x, weight(module, {width(x)}));
  return decoder_.norm == Norm::layer ? add_bias(x, module) : x;
}

}  // namespace onekernel
