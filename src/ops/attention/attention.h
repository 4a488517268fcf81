// Causal attention over the stage's paged cache. The prologues are the queries, keys and values of this step,
// each rounded to the cache's dtype. A task takes whole query heads and works out their keys and values for
// itself; the first query head of each KV head also writes them to the cache. On a GPU, a team takes all
// query heads of a KV head, so that it reads the cache once.
#pragma once

#include "base/util.h"
#include "ops/anchor.h"
#include "ops/layout.h"

namespace onekernel::ops {

struct Attention {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float scale = 1;
  std::int64_t window = 0;  // 0 for none
  float soft_cap = 0;       // likewise
  bool has_sinks = false;   // which are a fourth prologue, with a score for each head

  // Columns of the cache that one KV head has: a key and a value.
  [[nodiscard]] std::int64_t cache_columns() const { return 2 * padded_depth(head_size); }

  [[nodiscard]] Tiling tiling() const {
    return {.unit = head_size, .team_unit = std::int64_t{heads} / kv_heads * head_size};
  }
  [[nodiscard]] Footprint footprint(Interval columns) const {
    const std::int64_t sharing = heads / kv_heads;
    const Interval query{columns.begin / head_size, columns.end / head_size};
    const Interval kv{query.begin / sharing, ceil_div(query.end, sharing)};
    const Interval kv_columns{kv.begin * head_size, kv.end * head_size};
    return {.inputs = {columns, kv_columns, kv_columns, query},
            .cache_read = {kv.begin * cache_columns(), kv.end * cache_columns()},
            .cache_written = {ceil_div(query.begin, sharing) * cache_columns(), kv.end * cache_columns()}};
  }
  [[nodiscard]] int scratch_bytes() const { return attention_scratch_bytes(head_size); }
  [[nodiscard]] std::int64_t exchange_bytes() const {
    return std::int64_t{heads} * attention_strands(heads, kv_heads) * partial_floats(head_size) * 4;
  }
  [[nodiscard]] std::string device_type() const;
  void run(const cpu::TaskView& task) const;
  bool operator==(const Attention&) const = default;
};

}  // namespace onekernel::ops
