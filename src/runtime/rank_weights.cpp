#include "runtime/rank_weights.h"

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"

namespace onekernel {
namespace {

// Goes through `count` of a rank's items from `first` on, in a tensor that has items along `dims`. It calls
// use(from, count) for each run of the whole's, and `from` is -1 past the end.
template <class Use>
void for_each_run(const Portion& portion, std::span<const std::int64_t> dims, int rank, std::int64_t first,
                  std::int64_t count, Use use) {
  const std::int64_t size = dims[portion.axis];
  const std::int64_t inner = Type{.dims = {dims.begin() + portion.axis + 1, dims.end()}}.columns();
  const std::int64_t own = portion.size(rank) * inner;
  for (const std::int64_t last = first + count; first < last;) {
    // The run that holds item `first`, and where.
    std::int64_t at = first % own;
    auto run = portion.runs[rank].begin();
    for (; at >= run->size() * inner; ++run) at -= run->size() * inner;
    at += run->begin * inner;
    const bool exists = at < size * inner;
    const std::int64_t end = (exists ? std::min(run->end, size) : run->end) * inner;
    const std::int64_t taken = std::min(end - at, last - first);
    use(exists ? first / own * size * inner + at : -1, taken);
    first += taken;
  }
}

template <class T>
void append(std::vector<T>& to, const std::vector<T>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

// Appends the columns `runs` of a row of the whole.
void append_columns(CodedRows& to, const CodedRows& from, std::int64_t row, const Shard& shard,
                    const std::vector<Interval>& runs) {
  const std::int64_t columns = shard.dims.back();
  for (const Interval& run : runs) {
    const auto codes = from.codes.begin() + row * columns;
    to.codes.insert(to.codes.end(), codes + run.begin, codes + run.end);
    for (std::int64_t column = run.begin; column < run.end; column += shard.own_group) {
      const std::int64_t group = row * ceil_div(columns, shard.format.group) + column / shard.format.group;
      to.scales.push_back(from.scales.at(group));
      if (shard.format.coding == Coding::int4) to.zeros.push_back(from.zeros.at(group));
    }
  }
}

}  // namespace

void RankWeights::read(const std::string& name, std::int64_t first, DType dtype,
                       std::span<std::byte> out) const {
  const auto found = shards_.find(name);
  if (found == shards_.end()) return whole_.read(name, first, dtype, out);
  const Shard& shard = found->second;
  const auto read_run = [&](std::int64_t from, std::int64_t count) {
    const std::span part = out.first(count * size_of(dtype));
    if (from < 0) {
      std::ranges::fill(part, std::byte{0});
    } else if (shard.values.empty()) {
      whole_.read(shard.weight, from, dtype, part);
    } else {
      convert(&shard.values[from], DType::float32, part.data(), dtype, count);
    }
    out = out.subspan(part.size());
  };
  for_each_run(shard.portion, shard.dims, rank_, first, std::ssize(out) / size_of(dtype), read_run);
}

bool RankWeights::has_codes(const std::string& name) const {
  const auto found = shards_.find(name);
  return whole_.has_codes(found == shards_.end() ? name : found->second.weight);
}

void RankWeights::read_codes(const std::string& name, std::int64_t first, std::int64_t count,
                             CodedRows& out) const {
  const auto found = shards_.find(name);
  if (found == shards_.end()) return whole_.read_codes(name, first, count, out);
  const Shard& shard = found->second;
  const std::int64_t columns = shard.dims.back();
  out = {};
  CodedRows rows;
  if (shard.portion.axis == count_of(shard.dims) - 1) {
    whole_.read_codes(shard.weight, first, count, rows);
    require(std::ssize(rows.codes) >= count * columns, "the weight source gave too few codes for {}",
            shard.weight);
    for (std::int64_t row = 0; row < count; ++row)
      append_columns(out, rows, row, shard, shard.portion.runs[rank_]);
    return;
  }
  const auto read_run = [&](std::int64_t from, std::int64_t taken) {
    if (from >= 0) {
      whole_.read_codes(shard.weight, from, taken, rows);
    } else {
      const std::int64_t groups = taken * ceil_div(columns, shard.format.group);
      rows = {std::vector<std::uint8_t>(taken * columns), std::vector<float>(groups),
              std::vector<std::uint8_t>(groups)};
    }
    append(out.codes, rows.codes);
    append(out.scales, rows.scales);
    append(out.zeros, rows.zeros);
  };
  for_each_run(shard.portion, std::span(shard.dims).first(shard.dims.size() - 1), rank_, first, count,
               read_run);
}

}  // namespace onekernel
