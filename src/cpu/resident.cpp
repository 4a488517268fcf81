#include "cpu/resident.h"

#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "base/convert.h"
#include "runtime/rank_weights.h"

namespace onekernel::cpu {

Resident::Resident(const Plan& plan, const WeightSource& weights, const Options& options,
                   const LoadProgress& progress)
    : plan_(plan),
      executor_(plan, load(weights, options.kept, progress), options.instructions, options.link_delay) {}

std::vector<std::byte*> Resident::load(const WeightSource& weights, KeptMemory* kept,
                                       const LoadProgress& progress) {
  const std::int64_t weights_end = weight_bytes(plan_);
  const auto allocate = [&](std::int64_t bytes) {
    const auto memory = std::make_shared<Memory>(bytes, weights_end);
    return std::shared_ptr<void>(memory, memory->data());
  };
  KeptMemory own;
  std::vector<std::byte*> loaded;
  for (int rank = 0; rank < plan_.target.ranks; ++rank) {
    KeptMemory::Block& block = (kept != nullptr ? *kept : own).take(rank, plan_.layout.bytes, allocate);
    memories_.push_back(std::static_pointer_cast<std::byte>(block.data));
    std::byte* const memory = loaded.emplace_back(memories_.back().get());
    if (block.has_weights) {
      std::memset(memory + weights_end, 0, plan_.layout.bytes - weights_end);
      continue;
    }
    const auto place = [&](std::int64_t offset, std::span<const std::byte> bytes) {
      std::memcpy(memory + offset, bytes.data(), bytes.size());
    };
    pack_weights(plan_, RankWeights(weights, plan_.shards, rank), place,
                 one_of(progress, rank, plan_.target.ranks));
    block.has_weights = true;
  }
  return loaded;
}

std::vector<float> Resident::read(int tensor, Interval rows) const {
  const Tensor& source = plan_.program.tensors.at(tensor);
  ensure(
      source.role == Role::activation && rows.begin >= 0 && rows.begin <= rows.end && rows.end <= kMaxWidth,
      "{} has no rows {}-{} to read", source.name, rows.begin, rows.end);
  std::vector<float> values(rows.size() * source.columns);
  for (std::int64_t i = 0; i < rows.size(); ++i)
    convert(row(tensor, rows.begin + i), source.dtype, &values[i * source.columns], DType::float32,
            source.columns);
  return values;
}

const std::byte* Resident::row(int tensor, std::int64_t token) const {
  return data_of(tensor) + token * token_bytes(plan_.program.tensors[tensor]);
}

void Resident::move_cached(int from, int to) {
  for (const Stage& stage : plan_.program.stages) {
    const Body& body = plan_.program.bodies[stage.body];
    const auto* attention = std::get_if<ops::Attention>(&body.anchor);
    if (attention == nullptr) continue;
    const int size = size_of(body.anchor_dtype);
    for (int i = 0; i < 2 * attention->kv_heads; ++i) {
      const auto at = [&](int rank, int place) {
        return data_of(stage.cache, rank) + size * cache_index(place / kPagePositions, place % kPagePositions,
                                                               i / 2, i % 2, attention->kv_heads,
                                                               attention->head_size);
      };
      for (int rank = 0; rank < plan_.target.ranks; ++rank)
        std::memcpy(at(rank, to), at(rank, from), size * padded_depth(attention->head_size));
    }
  }
}

void Resident::carry(const Resident& from, int token, int place) {
  const int table = plan_.program.carried;
  const std::int64_t bytes = token_bytes(plan_.program.tensors[table]);
  std::memcpy(data_of(table) + place * bytes, from.row(from.plan_.program.outputs.at(kFeatures), token),
              bytes);
}

}  // namespace onekernel::cpu
