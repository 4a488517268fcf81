#include "ir/portion.h"

#include <functional>
#include <numeric>

#include "base/util.h"

namespace onekernel {
namespace {

// A value's columns, as [outer, size, inner] around one axis.
struct Around {
  std::int64_t outer;
  std::int64_t size;
  std::int64_t inner;

  Around(const Dims& dims, int axis)
      : outer(std::reduce(dims.begin(), dims.begin() + axis, std::int64_t{1}, std::multiplies{})),
        size(dims[axis]),
        inner(std::reduce(dims.begin() + axis + 1, dims.end(), std::int64_t{1}, std::multiplies{})) {}
};

// A rank's columns, in their order.
std::vector<Interval> columns_in(const Portion& portion, const Dims& dims, int rank) {
  if (portion.is_whole()) return {{0, Type{.dims = dims}.columns()}};
  const Around around(dims, portion.axis);
  std::vector<Interval> columns;
  for (std::int64_t outer = 0; outer < around.outer; ++outer)
    for (const auto [begin, end] : portion.runs[rank])
      columns.push_back(
          {(outer * around.size + begin) * around.inner, (outer * around.size + end) * around.inner});
  return columns;
}

// The indices of an axis that those columns have.
std::vector<Interval> indices_in(const std::vector<Interval>& columns, const Around& around) {
  std::vector<Interval> indices;
  for (const auto [begin, end] : columns) {
    const std::int64_t first = begin / around.inner % around.size;
    const std::int64_t last =
        first + std::min((end - 1) / around.inner - begin / around.inner + 1, around.size);
    indices.push_back({first, std::min(last, around.size)});
    if (last > around.size) indices.push_back({0, last - around.size});
  }
  return joined(std::move(indices));
}

// Where a column lies among a rank's.
std::int64_t place_in(const Portion& portion, const Dims& dims, int rank, std::int64_t column) {
  if (portion.is_whole()) return column;
  const Around around(dims, portion.axis);
  const std::int64_t index = column / around.inner % around.size;
  std::int64_t before = 0;
  for (const Interval& run : portion.runs[rank])
    before += std::clamp<std::int64_t>(index - run.begin, 0, run.size());
  return (column / around.inner / around.size * portion.size(rank) + before) * around.inner +
         column % around.inner;
}

bool ranks_differ(const Portion& portion) {
  return std::ranges::adjacent_find(portion.runs, std::not_equal_to{}) != portion.runs.end();
}

}  // namespace

std::int64_t Portion::size(int rank) const {
  std::int64_t indices = 0;
  for (const Interval& run : runs[rank]) indices += run.size();
  return indices;
}

bool Portion::is_even() const {
  for (int rank = 1; rank < count_of(runs); ++rank)
    if (size(rank) != size()) return false;
  return ranks_differ(*this);
}

Portion in_parts(int axis, std::int64_t each, int ranks, int sharing) {
  Portion portion{axis};
  for (int rank = 0; rank < ranks; ++rank)
    portion.runs.push_back({{rank / sharing * each, (rank / sharing + 1) * each}});
  return sharing == ranks ? Portion{} : portion;
}

Portion united(const Portion& a, const Portion& b) {
  if (a.is_whole() || b.is_whole() || a.axis != b.axis) return {};
  Portion both = a;
  for (int rank = 0; rank < count_of(both.runs); ++rank) {
    std::vector<Interval>& runs = both.runs[rank];
    runs.insert(runs.end(), b.runs[rank].begin(), b.runs[rank].end());
    runs = joined(std::move(runs));
  }
  return both;
}

Dims dims_of(Dims dims, const Portion& portion) {
  if (!portion.is_whole()) dims[portion.axis] = portion.size();
  return dims;
}

Portion image_of(const Portion& portion, const Dims& from, const IndexMap& map, const Dims& to) {
  std::vector<std::vector<Interval>> columns(portion.runs.size());
  for (int rank = 0; rank < count_of(columns); ++rank)
    for (const Interval& run : columns_in(portion, from, rank))
      for (const Interval& image : map.image(run)) columns[rank].push_back(image);
  for (int axis = 0; axis < count_of(to); ++axis) {
    Portion image{axis};
    for (const std::vector<Interval>& own : columns) image.runs.push_back(indices_in(own, Around(to, axis)));
    if (ranks_differ(image)) return image;
  }
  return {};
}

std::optional<prim::View> view_for(int rank, const Portion& portion, const Dims& from, const IndexMap& map,
                                   const Portion& held, const Dims& to) {
  std::vector<std::int64_t> places;
  for (const auto [begin, end] : columns_in(portion, from, rank))
    for (std::int64_t column = begin; column < end; ++column)
      places.push_back(place_in(held, to, rank, map(column)));
  const Dims dims = dims_of(from, portion);
  prim::View view{Dims(dims.size()), places[0]};
  // From the last axis out, each index must repeat the places of the one before, a stride further on.
  for (int axis = count_of(dims) - 1; axis >= 0; --axis) {
    const std::int64_t inner = Around(dims, axis).inner;
    if (dims[axis] > 1) view.strides[axis] = places[inner] - places[0];
    for (std::int64_t i = inner; i < inner * dims[axis]; ++i)
      if (places[i] != places[i - inner] + view.strides[axis]) return std::nullopt;
  }
  return view;
}

}  // namespace onekernel
