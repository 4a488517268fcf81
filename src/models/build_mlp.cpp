// A layer's MLP.
#include <cmath>
#include <numbers>

#include "base/check.h"
#include "models/builder.h"

namespace onekernel {

Value DecoderBuilder::activate(Value x) {
  // `step` rises from -1 to 1.
  const auto gelu = [&](Value step) { return multiply(x, times(plus(step, 1), 0.5)); };
  switch (decoder_.activation) {
    case Activation::silu:
      return multiply(x, graph_.apply(Math::sigmoid, x));
    case Activation::gelu:
      return gelu(graph_.apply(Math::erf, times(x, 1 / std::numbers::sqrt2)));
    case Activation::gelu_tanh: {
      const Value cubic = add(x, times(multiply(multiply(x, x), x), 0.044715));
      return gelu(graph_.apply(Math::tanh, times(cubic, std::sqrt(2 / std::numbers::pi))));
    }
    case Activation::relu:
      return graph_.apply(Math::maximum, x, graph_.scalar(0));
  }
  fail<InternalError>("unknown activation");
}

Value DecoderBuilder::gated(Value x, const std::string& gate, const std::string& up, std::int64_t size) {
  const Value opening = activate(linear(x, gate, size, decoder_.mlp_bias));
  return multiply(opening, linear(x, up, size, decoder_.mlp_bias));
}

Value DecoderBuilder::gated_halves(Value both) {
  const std::int64_t size = width(both) / 2;
  const Value opening = activate(graph_.slice(both, -1, 0, size));
  return multiply(opening, graph_.slice(both, -1, size, 2 * size));
}

Value DecoderBuilder::mlp(Value x) {
  const std::int64_t size = decoder_.mlp_size;
  enter(names_.gate.empty() ? "up" : "gate_up");
  x = norm(x, in_layer(names_.mlp_norm));
  if (!names_.gate_up.empty())
    x = gated_halves(linear(x, names_.gate_up, 2 * size, decoder_.mlp_bias));
  else if (!names_.gate.empty())
    x = gated(x, names_.gate, names_.up, size);
  else
    x = activate(linear(x, names_.up, size, decoder_.mlp_bias));
  enter("down");
  return linear(x, names_.down, decoder_.hidden_size, decoder_.mlp_bias);
}

}  // namespace onekernel
