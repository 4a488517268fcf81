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

const MatrixForm& DecoderBuilder::form_of(const MatrixUse& use) {
  const auto [entry, is_new] = forms_.try_emplace(use.name);
  if (is_new && find_form_) entry->second = find_form_(use);
  const bool is_table = use.role == MatrixRole::table;
  require(entry->second.order.empty() || (!is_table && use.role != MatrixRole::expert),
          "{} is quantised with act-order, which is not supported for {}", use.module,
          is_table ? "an embedding" : "experts");
  return entry->second;
}

Value DecoderBuilder::matrix(const MatrixUse& use) {
  const WeightFormat format = form_of(use).format;
  if (!use.is_transposed || is_scaled(format.coding))
    return graph_.weight(use.name, use.dims, dtype_, format);
  Dims stored = use.dims;
  std::swap(stored.rbegin()[0], stored.rbegin()[1]);
  return graph_.transpose(graph_.weight(use.name, std::move(stored), dtype_));
}

Value DecoderBuilder::product(const MatrixUse& use) {
  Value x = use.input;
  if (const std::string& order = form_of(use).order; !order.empty()) {
    const auto [entry, is_new] = permuted_.try_emplace({x, order});
    if (is_new) entry->second = graph_.permute(x, graph_.weight(order, {width(x)}, DType::float32));
    x = entry->second;
  }
  return graph_.matmul(x, matrix(use));
}

Value DecoderBuilder::linear(Value x, const std::string& module, std::int64_t outputs, bool bias,
                             MatrixRole role) {
  const std::string name = in_layer(module);
  const Value y = product({role, name + ".weight", name, {outputs, width(x)}, x, decoder_.transposed, bias});
  return bias ? add_bias(y, name) : y;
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
