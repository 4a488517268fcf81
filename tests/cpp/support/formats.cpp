#include "support/formats.h"

#include <cmath>
#include <map>

#include "base/check.h"
#include "base/convert.h"
#include "base/levels.h"
#include "base/util.h"
#include "ir/matrices.h"
#include "onekernel/model.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

bool has_transpose(const Graph& graph, Value matrix) {
  return graph[matrix].as<prim::Transpose>() != nullptr ||
         std::ranges::any_of(graph[matrix].inputs, [&](Value part) { return has_transpose(graph, part); });
}

}  // namespace

CodedRows random_codes(Random& random, WeightFormat format, DType dtype, std::int64_t rows,
                       std::int64_t columns, float bound) {
  const bool has_bytes = format.coding == Coding::fp8;
  const float largest = has_bytes ? 224 : format.coding == Coding::int4 ? 12 : 6;
  CodedRows coded;
  for (std::int64_t i = 0; i < rows * columns; ++i)
    coded.codes.push_back(has_bytes ? random.below(127) + 128 * random.below(2) : random.below(16));
  for (std::int64_t i = 0; i < rows * ceil_div(columns, format.group); ++i) {
    coded.scales.push_back(round_to(dtype, random.uniform(0.5F, 1.5F) * bound / largest));
    if (format.coding == Coding::int4) coded.zeros.push_back(random.below(17));
  }
  return coded;
}

std::vector<float> dequantised(const CodedRows& codes, WeightFormat format, DType dtype,
                               std::int64_t columns) {
  std::vector<float> values;
  for (std::int64_t i = 0; i < std::ssize(codes.codes); ++i) {
    const std::int64_t group = i / columns * ceil_div(columns, format.group) + i % columns / format.group;
    const float zero = format.coding == Coding::int4 ? static_cast<float>(codes.zeros[group]) : 0.0F;
    values.push_back(round_to(dtype, (level_of(format.coding, codes.codes[i]) - zero) * codes.scales[group]));
  }
  return values;
}

Graph with_formats(const Graph& graph, std::uint64_t seed) {
  Random random(seed);
  std::map<Value, WeightFormat> of_input;
  std::map<Value, WeightFormat> of_weight;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!node.as<prim::Matmul>() && !node.as<prim::Experts>()) continue;
    const Value matrix = node.inputs[node.as<prim::Matmul>() ? 1 : 2];
    const Coding coding = random.pick({Coding::fp8, Coding::int4, Coding::fp4, Coding::lossless});
    const int group = is_scaled(coding) ? kLeastGroup << random.below(5) : 0;
    WeightFormat format = of_input.try_emplace(node.inputs[0], coding, group).first->second;
    if (has_transpose(graph, matrix)) format = {Coding::lossless};
    if (format.coding == Coding::lossless && node.type.dtype != DType::bfloat16) format = {};
    for (const Value weight : weights_of(graph, matrix)) of_weight.emplace(weight, format);
  }
  Graph copy;
  for (Value value = 0; value < graph.size(); ++value) {
    Node node = graph[value];
    if (auto* weight = std::get_if<prim::Weight>(&node.primitive)) weight->format = of_weight[value];
    copy.append(std::move(node));
  }
  for (const auto& [name, value] : graph.outputs()) copy.output(name, value);
  return copy;
}

Graph twins_graph(const std::vector<TwinShape>& shapes) {
  std::int64_t ids = 0;
  std::int64_t deepest = 0;
  for (const TwinShape& shape : shapes) {
    ids += shape.rows;
    deepest = std::max(deepest, shape.depth);
  }
  Graph graph;
  const Value row =
      graph.gather(graph.weight("table", {ids, deepest}, DType::float16), graph.input(TokenField::id));
  std::vector<Value> coded;
  std::vector<Value> plain;
  for (const auto& [format, dtype, rows, depth] : shapes) {
    const std::string name = fmt::format("{}{}", name_of(format.coding), coded.size());
    const Value x = graph.slice(row, 0, 0, depth);
    const auto product = [&](const std::string& weight, WeightFormat kept) {
      const Value result =
          graph.cast(graph.matmul(x, graph.weight(weight, {rows, depth}, dtype, kept)), DType::float32);
      graph.output(weight, result);
      return result;
    };
    coded.push_back(product(name, format));
    plain.push_back(product(name + std::string(kTwinEnding), {}));
  }
  const Value logits = graph.concat(coded, 0);
  const Value equal = graph.apply(Math::equal, logits, graph.concat(plain, 0));
  const Value unequal = graph.reduce(Reduction::sum, graph.apply(Math::subtract, graph.scalar(1), equal));
  const Value head = graph.cast(graph.view(unequal, {1, 4}, {0, 0}), DType::bfloat16);
  graph.output("gap", graph.attention(head, head, head, 0));
  graph.output(kLogits, logits);
  graph.output(kNextToken, graph.argmax(logits));
  return graph;
}

std::vector<TwinShape> twin_shapes(bool wants_all) {
  // With two workers: a task of several groups, one that streams and ends within a slot, and one that is
  // held. The depths end within a block, a line of the wide kernel, a span and a chunk.
  if (!wants_all)
    return {{{Coding::int4, 128}, DType::bfloat16, 148, 296},
            {{Coding::fp8, 128}, DType::float16, 76, 1064},
            {{Coding::fp4, 32}, DType::bfloat16, 20, 72},
            {{Coding::lossless}, DType::bfloat16, 20, 1256}};
  return {{{Coding::int4, 128}, DType::float16, 76, 2344}, {{Coding::int4, 16}, DType::bfloat16, 20, 1064},
          {{Coding::fp8, 256}, DType::bfloat16, 148, 296}, {{Coding::fp8, 32}, DType::bfloat16, 44, 72},
          {{Coding::fp4, 32}, DType::float16, 76, 1064},   {{Coding::lossless}, DType::bfloat16, 148, 2048}};
}

}  // namespace onekernel::testing
