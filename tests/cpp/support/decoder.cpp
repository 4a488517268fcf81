#include "support/decoder.h"

#include <cmath>
#include <string>

#include "onekernel/model.h"

namespace onekernel::testing {
namespace {

struct Builder {
  DecoderShape shape;
  Graph graph;
  std::string scope;

  void enter(const std::string& name) {
    scope = name;
    graph.set_scope(name);
  }
  Value weight(const std::string& name, Dims dims) {
    return graph.weight(scope + "." + name, std::move(dims), shape.dtype);
  }
  Value norm(const std::string& name, Value x) {
    return rms_norm(graph, x, weight(name, {graph[x].type.dims.back()}), 1e-5F);
  }
  Value linear(const std::string& name, Value x, std::int64_t rows) {
    return graph.matmul(x, weight(name, {rows, graph[x].type.columns()}));
  }
  Value heads(const std::string& name, Value x, std::int64_t count) {
    return graph.reshape(linear(name, x, count * shape.head_size), {count, shape.head_size});
  }
  Value rotated_heads(const std::string& name, Value x, std::int64_t count) {
    x = heads(name, x, count);
    return rotate(graph, shape.head_norm ? norm(name + "_norm", x) : x);
  }

  Value attention(Value x) {
    x = norm("norm", x);
    const Value q = rotated_heads("q", x, shape.heads);
    const Value k = rotated_heads("k", x, shape.kv_heads);
    const Value v = heads("v", x, shape.kv_heads);
    x = graph.attention(q, k, v, 1 / std::sqrt(static_cast<float>(shape.head_size)), shape.window);
    return linear("out", graph.reshape(x, {shape.heads * shape.head_size}), shape.hidden);
  }

  Value mlp(Value x) {
    x = norm("norm", x);
    const Value gate = linear("gate", x, shape.intermediate);
    const Value up = linear("up", x, shape.intermediate);
    const Value silu = graph.apply(Math::multiply, gate, graph.apply(Math::sigmoid, gate));
    return linear("down", graph.apply(Math::multiply, silu, up), shape.hidden);
  }
};

}  // namespace

Value mean(Graph& graph, Value x) {
  const Value count = graph.scalar(static_cast<float>(graph[x].type.dims.back()));
  return graph.apply(Math::divide, graph.reduce(Reduction::sum, x), count);
}

Value rms_norm(Graph& graph, Value x, Value gain, float epsilon) {
  const DType dtype = graph[gain].type.dtype;
  x = graph.cast(x, DType::float32);
  const Value square = mean(graph, graph.apply(Math::multiply, x, x));
  const Value scale = graph.apply(Math::rsqrt, graph.apply(Math::add, square, graph.scalar(epsilon)));
  return graph.apply(Math::multiply, graph.cast(graph.apply(Math::multiply, x, scale), dtype), gain);
}

Value rotate(Graph& graph, Value x) {
  const Type type = graph[x].type;
  const std::int64_t half = type.dims.back() / 2;
  std::vector<float> frequencies(2 * half);
  for (std::int64_t i = 0; i < half; ++i)
    frequencies[i] = frequencies[half + i] =
        std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(half));
  const Value position = graph.input(TokenField::position);
  const Value angle = graph.apply(Math::multiply, position, graph.constant(std::move(frequencies)));
  const Value turned = graph.concat(
      {graph.apply(Math::negate, graph.slice(x, -1, half, 2 * half)), graph.slice(x, -1, 0, half)}, -1);
  const Value along = graph.apply(Math::multiply, x, graph.apply(Math::cos, angle));
  const Value across = graph.apply(Math::multiply, turned, graph.apply(Math::sin, angle));
  return graph.cast(graph.apply(Math::add, along, across), type.dtype);
}

Graph decoder_graph(const DecoderShape& shape) {
  Builder builder{shape};
  Graph& graph = builder.graph;
  builder.enter("embedding");
  const Value table = builder.weight("table", {shape.vocabulary, shape.hidden});
  Value x = graph.gather(table, graph.input(TokenField::id));
  for (int layer = 0; layer < shape.layers; ++layer) {
    builder.enter("layers." + std::to_string(layer) + ".attention");
    x = graph.apply(Math::add, x, builder.attention(x));
    builder.enter("layers." + std::to_string(layer) + ".mlp");
    x = graph.apply(Math::add, x, builder.mlp(x));
  }
  builder.enter("head");
  x = builder.norm("norm", x);
  x = shape.tied ? graph.matmul(x, table) : builder.linear("table", x, shape.vocabulary);
  const Value logits = graph.cast(x, DType::float32);
  graph.output(kLogits, logits);
  graph.output(kNextToken, graph.argmax(logits));
  return std::move(graph);
}

}  // namespace onekernel::testing
