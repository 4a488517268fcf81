#include "support/seeded_weights.h"

#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/convert.h"
#include "support/formats.h"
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
    if (weight->name.ends_with(kTwinEnding)) {
      values = values_.at(weight->name.substr(0, weight->name.size() - kTwinEnding.size()));
    } else if (is_scaled(weight->format.coding)) {
      const std::int64_t columns = node.type.dims.back();
      const std::int64_t rows = node.type.columns() / columns;
      coded_[weight->name] = {rows,
                              random_codes(random, weight->format, node.type.dtype, rows, columns, bound)};
      values = dequantised(coded_[weight->name].all, weight->format, node.type.dtype, columns);
    } else {
      values.resize(node.type.columns());
      for (float& element : values) element = round_to(node.type.dtype, random.uniform(-bound, bound));
    }
    if (weight->format.coding == Coding::lossless)
      for (float& element : values) element *= random.one_in(1500) ? random.pick({0.0F, 0x1p-20F}) : 1;
  }
  for (Value value = 0; value < graph.size(); ++value) {
    if (!graph[value].as<prim::Permute>()) continue;
    std::vector<float>& order = values_.at(graph[graph[value].inputs[1]].as<prim::Weight>()->name);
    std::iota(order.begin(), order.end(), 0.0F);
    random.shuffle(order);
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

void SeededWeights::read_codes(const std::string& name, std::int64_t first, std::int64_t count,
                               CodedRows& out) const {
  const Coded& coded = coded_.at(name);
  ensure(first >= 0 && first + count <= coded.rows, "{} has no rows {}-{}", name, first, first + count);
  const auto part = [&]<class T>(const std::vector<T>& all) {
    const std::int64_t each = std::ssize(all) / coded.rows;
    return std::vector<T>(all.begin() + first * each, all.begin() + (first + count) * each);
  };
  out = {part(coded.all.codes), part(coded.all.scales), part(coded.all.zeros)};
}

}  // namespace onekernel::testing
