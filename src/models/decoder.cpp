#include "models/decoder.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/check.h"
#include "base/util.h"
#include "onekernel/model.h"

namespace onekernel {
namespace {

// No call below has two arguments that both add nodes: their order, and so the graph, would then depend on
// the C++ compiler.
class Builder {
 public:
  Builder(const Decoder& decoder, DType dtype, Graph graph = {})
      : decoder_(decoder), names_(decoder.names), dtype_(dtype), graph_(std::move(graph)) {}

  Graph build() && {
    Value x = embed();
    if (!decoder_.rope.frequencies.empty()) prepare_rope();
    for (int index = 0; index < count_of(decoder_.layers); ++index) {
      layer_ = index;
      layer_module_ = fmt::format("{}.{}", names_.layers, index);
      enter("qkv");
      x = add(x, attention(norm(x, in_layer(names_.attention_norm))));
      x = add(x, mlp(x));
      graph_.output(fmt::format("layers.{}", index), x);
    }
    graph_.set_scope("head");
    predict(norm(x, names_.final_norm), decoder_.vocab_size);
    return std::move(graph_);
  }

  Graph build(const DraftHead& head) && {
    const std::int64_t hidden = decoder_.hidden_size;
    layer_module_ = head.layer;
    graph_.set_scope("input");
    const Value id = graph_.input(TokenField::id);
    position_ = graph_.input(TokenField::position);
    // Each stage looks up for itself. Sharing a lookup would store it, in a stage of its own.
    const auto look_up = [&] {
      const Value embedded = graph_.gather(table(names_.embedding, decoder_.vocab_size), id);
      return graph_.concat({embedded, graph_.carried(hidden, dtype_)}, 0);
    };
    const Value measured = look_up();
    const Value input = stored(
        "input", norm_parts(look_up(), measured, {in_layer(names_.attention_norm), in_layer("hidden_norm")}));
    prepare_rope();
    enter("qkv");
    const Value attended = attention(input);
    Value x = head.norm_before_residual ? graph_.slice(input, 0, hidden, 2 * hidden)
                                        : graph_.carried(hidden, dtype_);
    x = add(x, attended);
    x = add(x, mlp(x));
    graph_.set_scope("features");
    graph_.output(kFeatures, head.norm_output ? norm(x, names_.final_norm) : x);
    graph_.set_scope("head");
    predict(norm(x, names_.final_norm), head.draft_vocab_size);
    return std::move(graph_);
  }

  Graph add_features(const DraftHead& head, const std::vector<Value>& residuals,
                     const std::string& prefix) && {
    graph_.set_scope("features.input");
    std::vector<Value> rows;
    std::vector<std::string> norms;
    for (const Value residual : residuals) {
      norms.push_back(fmt::format("{}fc_norm.{}", prefix, rows.size()));
      rows.push_back(graph_.reshape(residual, {graph_[residual].type.columns()}));
    }
    Value x = graph_.concat(rows, 0);
    if (head.norm_before_fc) x = norm(x, prefix + "input_norm");
    if (head.fc_norm) x = norm_parts(x, x, norms);
    x = stored("features.input", graph_.cast(x, dtype_));
    graph_.set_scope("features");
    graph_.output(kFeatures, graph_.matmul(x, weight(prefix + "fc", {decoder_.hidden_size, width(x)})));
    return std::move(graph_);
  }

 private:
  Value add(Value a, Value b) { return graph_.apply(Math::add, a, b); }
  Value multiply(Value a, Value b) { return graph_.apply(Math::multiply, a, b); }
  Value plus(Value x, double constant) { return add(x, graph_.scalar(static_cast<float>(constant))); }
  Value times(Value x, double constant) { return multiply(x, graph_.scalar(static_cast<float>(constant))); }
  [[nodiscard]] std::int64_t width(Value x) const { return graph_[x].type.dims.back(); }
  Value mean(Value x) { return times(graph_.reduce(Reduction::sum, x), 1 / static_cast<double>(width(x))); }

  void enter(std::string_view part) { graph_.set_scope(fmt::format("layers.{}.{}", layer_, part)); }
  [[nodiscard]] std::string in_layer(const std::string& module) const {
    return fmt::format("{}.{}", layer_module_, module);
  }
  Value weight(const std::string& module, Dims dims) {
    return graph_.weight(module + ".weight", std::move(dims), dtype_);
  }
  Value table(const std::string& module, std::int64_t rows) {
    return weight(module, {rows, decoder_.hidden_size});
  }
  Value add_bias(Value x, const std::string& module) {
    return add(x, graph_.weight(module + ".bias", {width(x)}, dtype_));
  }

  Value linear(Value x, const std::string& module, std::int64_t outputs, bool bias) {
    const std::string name = in_layer(module);
    const Value matrix = decoder_.transposed ? graph_.transpose(weight(name, {width(x), outputs}))
                                             : weight(name, {outputs, width(x)});
    const Value product = graph_.matmul(x, matrix);
    return bias ? add_bias(product, name) : product;
  }

  Value inverse_rms(Value x) {
    return graph_.apply(Math::rsqrt, plus(mean(multiply(x, x)), decoder_.norm_epsilon));
  }

  Value norm(Value x, const std::string& module) {
    x = graph_.cast(x, DType::float32);
    if (decoder_.norm == Norm::layer) x = graph_.apply(Math::subtract, x, mean(x));
    x = graph_.cast(multiply(x, inverse_rms(x)), dtype_);
    x = multiply(x, weight(module, {width(x)}));
    return decoder_.norm == Norm::layer ? add_bias(x, module) : x;
  }

  // An RMS norm for each of the equal parts of `x`, with one reduction for all. `measured` equals `x`.
  Value norm_parts(Value x, Value measured, const std::vector<std::string>& modules) {
    const std::int64_t columns = width(x);
    const Dims parts = {count_of(modules), columns / count_of(modules)};
    const Value scales = inverse_rms(graph_.reshape(graph_.cast(measured, DType::float32), parts));
    x = graph_.cast(multiply(graph_.reshape(x, parts), scales), dtype_);
    x = graph_.reshape(x, {columns});
    std::vector<Value> gains;
    gains.reserve(modules.size());
    for (const std::string& module : modules) gains.push_back(weight(module, {parts[1]}));
    return multiply(x, graph_.concat(gains, 0));
  }

  // An output is computed once. In a matmul's prologue, every task would read all parts of a concat for each
  // of its columns.
  Value stored(const std::string& name, Value x) {
    graph_.output(name, x);
    return x;
  }

  void predict(Value x, std::int64_t tokens) {
    const Value logits = graph_.cast(graph_.matmul(x, table(names_.head, tokens)), DType::float32);
    graph_.output(kLogits, logits);
    graph_.set_scope("argmax");
    graph_.output(kNextToken, graph_.argmax(logits));
  }

  Value embed() {
    graph_.set_scope("embedding");
    const Value id = graph_.input(TokenField::id);
    position_ = graph_.input(TokenField::position);
    const Value x = graph_.gather(table(names_.embedding, decoder_.vocab_size), id);
    if (names_.positions.empty()) return x;
    return add(x, graph_.gather(table(names_.positions, decoder_.max_positions), position_));
  }

  void prepare_rope() {
    graph_.set_scope("rope");
    const Rope& rope = decoder_.rope;
    std::vector<float> twice = rope.frequencies;
    twice.insert(twice.end(), rope.frequencies.begin(), rope.frequencies.end());
    const Value angles = multiply(position_, graph_.constant(std::move(twice)));
    cos_ = times(graph_.apply(Math::cos, angles), rope.attention_factor);
    sin_ = times(graph_.apply(Math::sin, angles), rope.attention_factor);
  }

  // Column i of a head turns together with column i + size / 2.
  Value rotate(Value x) {
    if (decoder_.rope.frequencies.empty()) return x;
    const std::int64_t half = decoder_.head_size / 2;
    const Value straight = multiply(x, cos_);
    const Value upper = graph_.apply(Math::negate, graph_.slice(x, -1, half, 2 * half));
    const Value turned = graph_.concat({upper, graph_.slice(x, -1, 0, half)}, -1);
    return add(straight, multiply(turned, sin_));
  }

  std::array<Value, 3> project_qkv(Value x) {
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

  Value split_heads(Value x, const std::string& head_norm = {}) {
    x = graph_.reshape(x, {width(x) / decoder_.head_size, decoder_.head_size});
    return head_norm.empty() ? x : norm(x, in_layer(head_norm));
  }

  Value attention(Value x) {
    auto [q, k, v] = project_qkv(x);
    enter("attention");
    q = rotate(split_heads(q, names_.query_norm));
    k = rotate(split_heads(k, names_.key_norm));
    const Layer& layer = decoder_.layers[layer_];
    const Value heads = graph_.attention(q, k, split_heads(v), layer.attention_scale, layer.window);
    enter("output");
    return linear(graph_.reshape(heads, {decoder_.heads * decoder_.head_size}), names_.output,
                  decoder_.hidden_size, decoder_.output_bias);
  }

  Value activate(Value x) {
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

  Value mlp(Value x) {
    const bool gated = !names_.gate.empty();
    enter(gated ? "gate_up" : "up");
    x = norm(x, in_layer(names_.mlp_norm));
    Value inner = activate(linear(x, gated ? names_.gate : names_.up, decoder_.mlp_size, decoder_.mlp_bias));
    if (gated) inner = multiply(inner, linear(x, names_.up, decoder_.mlp_size, decoder_.mlp_bias));
    enter("down");
    return linear(inner, names_.down, decoder_.hidden_size, decoder_.mlp_bias);
  }

  const Decoder& decoder_;
  const TensorNames& names_;
  DType dtype_;
  Graph graph_;
  int layer_ = 0;
  std::string layer_module_;
  Value position_ = -1;
  Value cos_ = -1;
  Value sin_ = -1;
};

}  // namespace

Graph build_graph(const Decoder& decoder, DType dtype) { return Builder(decoder, dtype).build(); }

Graph build_graph(const DraftHead& head, DType dtype) { return Builder(head.decoder, dtype).build(head); }

Graph with_features(Graph target, const DraftHead& head, const std::vector<Value>& residuals,
                    const std::string& prefix, DType dtype) {
  return Builder(head.decoder, dtype, std::move(target)).add_features(head, residuals, prefix);
}

}  // namespace onekernel
