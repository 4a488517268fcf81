#include "models/random_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <numeric>
#include <set>

#include "base/check.h"
#include "base/convert.h"

namespace onekernel {
namespace {

// An element is a lookup in a table of quantiles, which is several times faster than computing and
// rounding it. The table fits the first-level cache.
// It has each quantile twice, but for one number that is far smaller than the others. Trained weights have
// those at about that rate, and lossless weights need a patch for each.
constexpr int kQuantiles = 8192;
constexpr int kDistinctQuantiles = kQuantiles / 2;
constexpr int kElementsPerHash = 4;

struct Quantiles {
  std::array<float, kQuantiles> float32;
  std::array<std::uint16_t, kQuantiles> bfloat16;
  std::array<std::uint16_t, kQuantiles> float16;
};

// Of the logistic distribution: bell-shaped like trained weights, with a simple inverse.
Quantiles make_quantiles(double mean, double deviation) {
  Quantiles table{};
  for (int i = 0; i < kQuantiles; ++i) {
    const double p = (i % kDistinctQuantiles + 0.5) / kDistinctQuantiles;
    table.float32[i] =
        static_cast<float>(mean + deviation * std::numbers::sqrt3 / std::numbers::pi * std::log(p / (1 - p)));
  }
  table.float32[kDistinctQuantiles / 2] = static_cast<float>(mean + deviation * 0x1p-17);
  convert(table.float32.data(), DType::float32, table.bfloat16.data(), DType::bfloat16, kQuantiles);
  convert(table.float32.data(), DType::float32, table.float16.data(), DType::float16, kQuantiles);
  return table;
}

// SplitMix64's output at `counter`.
std::uint64_t hash(std::uint64_t seed, std::uint64_t counter) {
  std::uint64_t x = seed + counter * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

template <class T>
void fill(const std::array<T, kQuantiles>& table, std::uint64_t seed, std::uint64_t first,
          std::span<std::byte> out) {
  std::byte* next = out.data();
  const auto emit = [&](std::uint64_t bits, std::uint64_t lane) {
    std::memcpy(next, &table[(bits >> (16 * lane)) % kQuantiles], sizeof(T));
    next += sizeof(T);
  };
  const std::uint64_t end = first + out.size() / sizeof(T);
  std::uint64_t index = first;
  for (; index < end && index % kElementsPerHash != 0; ++index)
    emit(hash(seed, index / kElementsPerHash), index % kElementsPerHash);
  for (; index + kElementsPerHash <= end; index += kElementsPerHash) {
    const std::uint64_t bits = hash(seed, index / kElementsPerHash);
    for (int lane = 0; lane < kElementsPerHash; ++lane) emit(bits, lane);
  }
  for (; index < end; ++index) emit(hash(seed, index / kElementsPerHash), index % kElementsPerHash);
}

// A permutation that takes neighbours far apart.
void fill_order(std::int64_t size, std::int64_t first, DType dtype, std::span<std::byte> out) {
  auto stride = static_cast<std::int64_t>(static_cast<double>(size) / std::numbers::phi);
  while (std::gcd(stride, size) != 1) ++stride;
  std::vector<float> order(out.size() / size_of(dtype));
  for (float& column : order) column = static_cast<float>(first++ * stride % size);
  convert(order.data(), DType::float32, out.data(), dtype, std::ssize(order));
}

class RandomWeights final : public WeightSource {
 public:
  RandomWeights(const Graph& graph, const RandomScales& scales) {
    std::set<Value> transposed;
    for (Value value = 0; value < graph.size(); ++value) {
      const Node& node = graph[value];
      if (node.as<prim::Transpose>()) transposed.insert(node.inputs[0]);
      if (node.as<prim::Permute>()) tensors_[graph[node.inputs[1]].as<prim::Weight>()->name].is_order = true;
    }
    for (Value value = 0; value < graph.size(); ++value) {
      const auto* weight = graph[value].as<prim::Weight>();
      if (weight == nullptr) continue;
      const Type& type = graph[value].type;
      Tensor& tensor = tensors_[weight->name];
      tensor.elements = type.columns();
      for (const char c : weight->name) tensor.seed = hash(tensor.seed, static_cast<unsigned char>(c));
      if (const auto own = scales.deviations.find(weight->name); own != scales.deviations.end())
        tensor.quantiles = quantiles(0, own->second);
      else if (weight->name.ends_with("bias"))
        tensor.quantiles = quantiles(0, 0.1);
      else if (type.dims.size() == 1)
        tensor.quantiles = quantiles(scales.norm_mean, 0.1);
      else
        tensor.quantiles =
            quantiles(0, 1 / std::sqrt(type.dims.rbegin()[transposed.contains(value) ? 1 : 0]));
    }
  }

  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    const auto found = tensors_.find(name);
    require(found != tensors_.end(), "the model has no weight {}", name);
    const Tensor& tensor = found->second;
    ensure(dtype != DType::int32 && out.size() % size_of(dtype) == 0 && first >= 0 &&
               first <= tensor.elements - std::ssize(out) / size_of(dtype),
           "{} bytes of {} from element {} are not within {}", out.size(), name_of(dtype), first, name);
    if (tensor.is_order) return fill_order(tensor.elements, first, dtype, out);
    if (dtype == DType::float32) return fill(tensor.quantiles->float32, tensor.seed, first, out);
    fill(dtype == DType::bfloat16 ? tensor.quantiles->bfloat16 : tensor.quantiles->float16, tensor.seed,
         first, out);
  }

 private:
  struct Tensor {
    std::uint64_t seed = 0;
    std::int64_t elements = 0;
    const Quantiles* quantiles = nullptr;
    bool is_order = false;
  };

  const Quantiles* quantiles(double mean, double deviation) {
    const auto [entry, is_new] = tables_.try_emplace({mean, deviation});
    if (is_new) entry->second = make_quantiles(mean, deviation);
    return &entry->second;
  }

  std::map<std::pair<double, double>, Quantiles> tables_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace

std::shared_ptr<const WeightSource> random_weights(const Graph& graph, const RandomScales& scales) {
  return std::make_shared<RandomWeights>(graph, scales);
}

}  // namespace onekernel
