#include "runtime/rank_weights.h"

#include "base/convert.h"
#include "base/util.h"

namespace onekernel {

void RankWeights::read(const std::string& name, std::int64_t first, DType dtype,
                       std::span<std::byte> out) const {
  const auto found = shards_.find(name);
  if (found == shards_.end()) return whole_.read(name, first, dtype, out);
  const Shard& shard = found->second;
  const int axis = shard.portion.axis;
  const std::int64_t size = shard.dims[axis];
  const std::int64_t inner = Type{.dims = {shard.dims.begin() + axis + 1, shard.dims.end()}}.columns();
  const std::int64_t own = shard.portion.size(rank_) * inner;
  while (!out.empty()) {
    // The run that holds element `first`, and where.
    std::int64_t at = first % own;
    auto run = shard.portion.runs[rank_].begin();
    for (; at >= run->size() * inner; ++run) at -= run->size() * inner;
    at += run->begin * inner;
    const bool exists = at < size * inner;
    const std::int64_t end = (exists ? std::min(run->end, size) : run->end) * inner;
    const std::int64_t count = std::min<std::int64_t>(end - at, std::ssize(out) / size_of(dtype));
    const std::span part = out.first(count * size_of(dtype));
    const std::int64_t from = first / own * size * inner + at;
    if (!exists) {
      std::ranges::fill(part, std::byte{0});
    } else if (shard.values.empty()) {
      whole_.read(shard.weight, from, dtype, part);
    } else {
      convert(&shard.values[from], DType::float32, part.data(), dtype, count);
    }
    first += count;
    out = out.subspan(part.size());
  }
}

}  // namespace onekernel
