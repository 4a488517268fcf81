// A layer's mixture of experts.
#include "base/check.h"
#include "base/util.h"
#include "ir/softmax.h"
#include "models/builder.h"

namespace onekernel {

std::string DecoderBuilder::in_mixture(const std::string& module) const {
  return fmt::format("{}.{}", names_.mixture, module);
}

Value DecoderBuilder::route(Value x) {
  const Mixture& mixture = decoder_.mixture;
  enter("router");
  const Value logits = graph_.cast(
      linear(x, in_mixture(names_.router), mixture.experts, decoder_.mlp_bias, MatrixRole::router),
      DType::float32);
  enter("route");
  return graph_.route(softmax(graph_, logits), mixture.chosen, mixture.normalises);
}

Value DecoderBuilder::joined_experts(const MatrixUse& use, const std::vector<std::string>& parts) {
  const std::string experts = in_layer(in_mixture("experts"));
  const Dims dims = {use.dims[1] / use.parts, use.dims[2]};
  std::vector<Value> pieces;
  for (std::int64_t expert = 0; expert < use.dims[0]; ++expert)
    for (const std::string& part : parts) {
      const std::string module = fmt::format("{}.{}.{}", experts, expert, part);
      pieces.push_back(matrix({MatrixRole::expert, module + ".weight", module, dims, use.input}));
      require(
          graph_[pieces.back()].as<prim::Weight>()->format == graph_[pieces[0]].as<prim::Weight>()->format,
          "{} is not quantised as {} is, but a layer's experts must have one format", module, use.module);
    }
  return graph_.reshape(graph_.concat(pieces, 0), use.dims);
}

Value DecoderBuilder::expert_linear(Value x, Value route, const std::string& fused,
                                    const std::vector<std::string>& parts, std::int64_t outputs) {
  const std::int64_t experts = decoder_.mixture.experts;
  const ExpertLayout layout = decoder_.mixture.layout;
  const bool is_interleaved = layout == ExpertLayout::interleaved;
  const std::string module = in_layer(in_mixture("experts"));
  const std::string name = fmt::format("{}.{}", module, fused);
  const MatrixUse use{.role = MatrixRole::expert,
                      .name = name,
                      .module = is_interleaved ? name : fmt::format("{}.0.{}", module, parts[0]),
                      .dims = {experts, outputs, width(x)},
                      .input = x,
                      .is_transposed = is_interleaved,
                      .parts = is_interleaved ? 1 : count_of(parts)};
  const Value matrices = layout == ExpertLayout::apart ? joined_experts(use, parts) : matrix(use);
  std::optional<Value> biases;
  if (decoder_.mlp_bias) biases = graph_.weight(name + "_bias", {experts, outputs}, dtype_);
  return graph_.experts(x, route, matrices, biases);
}

// The gate has the even columns, and the up the odd ones.
Value DecoderBuilder::gated_in_turns(Value both) {
  // With this slope, x sigmoid(slope x) is close to GELU.
  constexpr double kSlope = 1.702;
  const Mixture& mixture = decoder_.mixture;
  const auto columns_from = [&](std::int64_t first) {
    return graph_.view(both, {mixture.chosen, mixture.expert_size}, {width(both), 2}, first);
  };
  Value gate = columns_from(0);
  gate = graph_.apply(Math::minimum, gate, graph_.scalar(mixture.gate_limit));
  const Value up = clamp(columns_from(1), mixture.gate_limit);
  const Value opening = multiply(gate, graph_.apply(Math::sigmoid, times(gate, kSlope)));
  return multiply(plus(up, 1), opening);
}

Value DecoderBuilder::shared_expert(Value x) {
  const auto part = [&](const std::string& name) { return in_mixture(names_.shared_expert + "." + name); };
  enter("shared_gate_up");
  x = gated(x, part(names_.expert_gate), part(names_.expert_up), decoder_.mixture.shared_size);
  enter("shared_down");
  return linear(x, part(names_.expert_down), decoder_.hidden_size, decoder_.mlp_bias);
}

Value DecoderBuilder::mixture(Value x) {
  const Mixture& mixture = decoder_.mixture;
  enter("router");
  x = norm(x, in_layer(names_.mlp_norm));
  const Value shared = mixture.shared_size > 0 ? shared_expert(x) : -1;
  const Value chosen = route(x);
  enter("gate_up");
  Value y = expert_linear(x, chosen, "gate_up_proj", {names_.expert_gate, names_.expert_up},
                          2 * mixture.expert_size);
  y = mixture.layout == ExpertLayout::interleaved ? gated_in_turns(y) : gated_halves(y);
  enter("down");
  y = expert_linear(y, chosen, "down_proj", {names_.expert_down}, decoder_.hidden_size);
  enter("combine");
  y = graph_.combine(y, chosen);
  if (mixture.shared_size == 0) return y;

  enter("router");
  const Value share = graph_.apply(
      Math::sigmoid, linear(x, in_mixture(names_.shared_expert_gate), 1, false, MatrixRole::router));
  enter("combine");
  return add(y, multiply(share, shared));
}

}  // namespace onekernel
