#include "support/mixture.h"

#include <tuple>

#include "base/check.h"
#include "onekernel/model.h"
#include "support/decoder.h"

namespace onekernel::testing {
namespace {

struct MixtureBuilder {
  MixtureShape shape;
  Graph graph;
  int layer = 0;

  void enter(std::string_view part) { graph.set_scope(fmt::format("layers.{}.{}", layer, part)); }
  Value weight(Dims dims) {
    return graph.weight(fmt::format("w{}", graph.size()), std::move(dims), shape.dtype);
  }
  Value looked_up(std::int64_t columns) {
    const Value table = weight({shape.vocabulary, columns});
    return graph.gather(table, graph.input(TokenField::id));
  }
  Value norm(Value x) { return rms_norm(graph, x, weight({shape.hidden}), 1e-5F); }

  Value attention(Value x) {
    enter("attention");
    const Value heads = graph.reshape(x, {2, shape.hidden / 2});
    const Value shared = graph.slice(heads, 0, 1, 2);
    return graph.reshape(graph.attention(heads, shared, shared, 0.02F, 17, 0, weight({2})), {shape.hidden});
  }

  Value route(Value x) {
    enter("router");
    const Value logits = graph.cast(graph.matmul(x, weight({shape.experts, shape.hidden})), DType::float32);
    enter("route");
    std::vector<float> skew(shape.experts);
    if (shape.is_skewed) std::tie(skew[0], skew[1]) = std::pair(-4.0F, 4.0F);
    Value scores = looked_up(shape.experts);
    scores = graph.apply(Math::add, scores, graph.constant(skew));
    scores = graph.apply(Math::add, scores, graph.apply(Math::keep, logits, graph.scalar(0)));
    scores =
        graph.apply(Math::exp, graph.apply(Math::subtract, scores, graph.reduce(Reduction::max, scores)));
    scores = graph.apply(Math::divide, scores, graph.reduce(Reduction::sum, scores));
    return graph.route(scores, shape.chosen, layer % 2 == 1);
  }

  Value experts(Value x, Value route, std::int64_t rows) {
    const std::int64_t depth = graph[x].type.dims.back();
    if (layer % 2 == 0) return graph.experts(x, route, weight({shape.experts, rows, depth}));
    const Value matrices = graph.transpose(weight({shape.experts, depth, rows}));
    return graph.experts(x, route, matrices, weight({shape.experts, rows}));
  }

  Value mixture(Value x) {
    enter("router");
    x = norm(x);
    const Value chosen = route(x);
    enter("gate_up");
    const Value both = experts(x, chosen, 2 * shape.inner);
    const auto half = [&](std::int64_t which) {
      const std::int64_t stride = 1 + layer % 2;
      return graph.view(both, {shape.chosen, shape.inner}, {2 * shape.inner, stride},
                        stride == 1 ? which * shape.inner : which);
    };
    const Value gate = graph.apply(Math::tanh, half(0));
    const Value inner = graph.apply(Math::multiply, gate, half(1));
    enter("down");
    const Value rows = experts(inner, chosen, shape.hidden);
    enter("combine");
    return graph.combine(rows, chosen);
  }
};

}  // namespace

Graph mixture_graph(const MixtureShape& shape) {
  MixtureBuilder builder{shape};
  Graph& graph = builder.graph;
  graph.set_scope("embedding");
  Value x = builder.looked_up(shape.hidden);
  for (; builder.layer < shape.layers; ++builder.layer) {
    if (shape.has_attention) x = graph.apply(Math::add, x, builder.attention(x));
    x = graph.apply(Math::add, x, builder.mixture(x));
  }
  // A wide kernel runs only what leads to a cache.
  if (shape.has_attention) x = graph.apply(Math::add, x, builder.attention(x));
  graph.set_scope("head");
  const Value logits =
      graph.cast(graph.matmul(x, builder.weight({shape.vocabulary, shape.hidden})), DType::float32);
  graph.output(kLogits, logits);
  graph.output(kNextToken, graph.argmax(logits));
  return std::move(graph);
}

}  // namespace onekernel::testing
