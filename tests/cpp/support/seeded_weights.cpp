#include "support/seeded_weights.h"

#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"
#include "support/random.h"

namespace onekernel::testing {
namespace {

// For each value, the depth of the matmul whose matrix it is a part of, or 1.
std::vector<std::int64_t> matmul_depths(const Graph& graph) {
  std::vector<std::int64_t> depths(graph.size(), 1);
  for (Value value = graph.size() - 1; value >= 0; --value) {
    const Node& node = graph[value];
    if (node.as<prim::Matmul>()) depths[node.inputs[1]] = graph[node.inputs[0]].type.columns();
    if (node.as<prim::Experts>()) depths[node.inputs[2]] = graph[node.inputs[0]].type.dims.back();
    if (depths[value] > 1)
      for (const Value input : node.inputs) depths[input] = depths[value];
  }
  return depths;
}

}  // namespace

SeededWeights::SeededWeights(const Graph& graph, std::uint64_t seed) {
  Random random(seed);
  const std::vector<std::int64_t> depths = matmul_depths(graph);
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const auto* weight = node.as<prim::Weight>();
    if (weight == nullptr) continue;
    const float bound = std::sqrt(3 / static_cast<float>(depths[value]));
    std::vector<float>& values = values_[weight->name];
    values.resize(node.type.columns());
    for (float& element : values) element = round_to(node.type.dtype, random.uniform(-bound, bound));
  }
  for (Value value = 0; value < graph.size(); ++value) {
    if (!graph[value].as<prim::Permute>()) continue;
    std::vector<float>& order = values_.at(graph[graph[value].inputs[1]].as<prim::Weight>()->name);
    std::iota(order.begin(), order.end(), 0.0F);
    for (int i = count_of(order) - 1; i > 0; --i) std::swap(order[i], order[random.between(0, i)]);
  }
}

void SeededWeights::read(const std::string& name, std::int64_t first, DType dtype,
                         std::span<std::byte> out) const {
  const auto found = values_.find(name);
  ensure(found != values_.end(), "the graph has no weight {}", name);
  const std::int64_t count = std::ssize(out) / size_of(dtype);
  ensure(first >= 0 && first + count <= std::ssize(found->second), "{} has no elements {}-{}", name, first,
         first + count);
  convert(found->second.data() + first, DType::float32, out.data(), dtype, count);
}

}  // namespace onekernel::testing
