#pragma once

#include "onekernel/model.h"
#include "plan/shards.h"

namespace onekernel {

// A model's weights as one rank has them. It reads only that rank's part of a shard.
class RankWeights final : public WeightSource {
 public:
  RankWeights(const WeightSource& whole, const Shards& shards, int rank)
      : whole_(whole), shards_(shards), rank_(rank) {}

  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override;
  [[nodiscard]] bool has_codes(const std::string& name) const override;
  // Of a shard of columns, it reads whole rows.
  void read_codes(const std::string& name, std::int64_t first, std::int64_t count,
                  CodedRows& out) const override;

 private:
  const WeightSource& whole_;
  const Shards& shards_;
  int rank_;
};

}  // namespace onekernel
