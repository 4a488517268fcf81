#include "lift/layout.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/util.h"

namespace onekernel::lift {
namespace {

// Splits axes so that one ends at each of these places of the flat index.
std::optional<Layout> cut_at(const Layout& layout, const std::set<std::int64_t>& places) {
  Layout result{{}, layout.offset};
  std::int64_t place = 1;
  for (int i = count_of(layout.axes) - 1; i >= 0; --i) {
    Axis rest = layout.axes[i];
    while (rest.size > 1) {
      const auto next = places.upper_bound(place);
      const std::int64_t end = std::min(place * rest.size, next == places.end() ? place * rest.size : *next);
      const std::int64_t size = end / place;
      if (end % place != 0 || rest.size % size != 0) return std::nullopt;
      result.axes.insert(result.axes.begin(), {size, rest.stride, rest.along});
      rest = {rest.size / size, rest.stride * size, rest.along};
      place = end;
    }
  }
  return result;
}

// Of an axis that walks along several of `axes` at once. `most` grows by how far it gets on each.
std::optional<std::int64_t> diagonal_stride(const std::vector<Axis>& axes, const Dims& places,
                                            const Axis& walk, Dims& most) {
  std::int64_t stride = 0;
  for (int i = 0; i < count_of(axes); ++i) {
    const std::int64_t step = walk.stride / places[i] % axes[i].size;
    most[i] += step * (walk.size - 1);
    if (step < 0 || most[i] >= axes[i].size || (step != 0 && axes[i].along != Along::column))
      return std::nullopt;
    stride += step * axes[i].stride;
  }
  return stride;
}

}  // namespace

std::int64_t Layout::size() const { return tensor::product(dims()); }

Dims Layout::dims() const {
  Dims sizes(axes.size());
  std::ranges::transform(axes, sizes.begin(), &Axis::size);
  return sizes;
}

Dims Layout::strides() const {
  Dims steps(axes.size());
  std::ranges::transform(axes, steps.begin(), &Axis::stride);
  return steps;
}

Layout dense(const Dims& dims) {
  const Dims strides = tensor::dense_strides(dims);
  Layout layout;
  for (int i = 0; i < count_of(dims); ++i) layout.axes.push_back({dims[i], strides[i]});
  return layout;
}

Layout transposed(const Dims& dims) {
  Layout layout = dense(dims);
  std::swap(layout.axes.back(), layout.axes.end()[-2]);
  return layout;
}

Layout layout_of(const tensor::Graph& graph, const tensor::Node& view) {
  const auto& [walks, origin] = *view.as<tensor::prim::View>();
  const Dims strides = tensor::dense_strides(graph[view.inputs[0]].type.dims);
  Layout layout;
  for (int i = 0; i < count_of(walks); ++i)
    layout.axes.push_back(
        {view.type.dims[i], walks[i].step == 0 ? 0 : walks[i].step * strides[walks[i].axis]});
  for (int i = 0; i < count_of(origin); ++i) layout.offset += origin[i] * strides[i];
  return layout;
}

Layout simplified(const Layout& layout) {
  Layout result{{}, layout.offset};
  for (const Axis& axis : layout.axes) {
    if (axis.size == 1) continue;
    Axis* last = result.axes.empty() ? nullptr : &result.axes.back();
    if (last != nullptr && last->along == axis.along && last->stride == axis.size * axis.stride) {
      *last = {last->size * axis.size, axis.stride, axis.along};
    } else {
      result.axes.push_back(axis);
    }
  }
  return result;
}

Layout compacted(const Layout& layout) {
  Layout result = layout;
  std::erase_if(result.axes, [](const Axis& axis) { return axis.stride == 0; });
  return simplified(result);
}

Layout spread(const Layout& layout) {
  Layout result{layout.axes};
  std::int64_t stride = 1;
  for (int i = count_of(result.axes) - 1; i >= 0; --i) {
    if (result.axes[i].stride == 0) continue;
    result.axes[i].stride = stride;
    stride *= result.axes[i].size;
  }
  return simplified(result);
}

std::optional<Layout> composed(const Layout& inner, const Layout& outer) {
  const std::vector<Axis> axes = simplified(inner).axes;
  const Dims places = tensor::dense_strides(Layout{axes}.dims());
  Layout result{{}, inner.offset};
  // The range of each digit of the inner index. While none leaves its axis, nothing carries into the next.
  Dims least(axes.size());
  for (int i = 0; i < count_of(axes); ++i) {
    least[i] = outer.offset / places[i] % axes[i].size;
    if (axes[i].along != Along::column && least[i] != 0) return std::nullopt;
    result.offset += least[i] * axes[i].stride;
  }
  Dims most = least;
  for (Axis rest : outer.axes) {
    const auto first = std::ssize(result.axes);
    if (rest.stride == 0) result.axes.push_back({rest.size, 0});
    while (rest.stride != 0 && rest.size > 1) {
      const auto i =
          std::ranges::find_if(places, [&](auto place) { return place <= std::abs(rest.stride); }) -
          places.begin();
      if (i == std::ssize(places)) return std::nullopt;
      if (rest.stride % places[i] != 0) {
        const std::optional<std::int64_t> stride = diagonal_stride(axes, places, rest, most);
        if (!stride) return std::nullopt;
        result.axes.insert(result.axes.begin() + first, {rest.size, *stride});
        break;
      }
      const std::int64_t step = rest.stride / places[i];
      const std::int64_t size = std::min(rest.size, ceil_div(axes[i].size, std::abs(step)));
      (step < 0 ? least : most)[i] += step * (size - 1);
      if (size == 1 || rest.size % size != 0 || least[i] < 0 || most[i] >= axes[i].size) return std::nullopt;
      result.axes.insert(result.axes.begin() + first, {size, step * axes[i].stride, axes[i].along});
      rest = {rest.size / size, rest.stride * size};
    }
  }
  return result;
}

std::optional<std::vector<Layout>> aligned(const std::vector<Layout>& layouts) {
  std::set<std::int64_t> places;
  for (const Layout& layout : layouts)
    for (const std::int64_t place : tensor::dense_strides(simplified(layout).dims())) places.insert(place);
  std::vector<Layout> result;
  for (const Layout& layout : layouts) {
    std::optional<Layout> cut = cut_at(simplified(layout), places);
    if (!cut) return std::nullopt;
    result.push_back(std::move(*cut));
  }
  return result;
}

std::optional<Halves> split(const Layout& layout, std::int64_t inner) {
  std::optional<Layout> outer = cut_at(simplified(layout), {inner});
  if (!outer || layout.size() % inner != 0) return std::nullopt;
  Halves halves{std::move(*outer), {}};
  while (halves.inner.size() < inner) {
    halves.inner.axes.insert(halves.inner.axes.begin(), halves.outer.axes.back());
    halves.outer.axes.pop_back();
  }
  return halves;
}

Layout joined(Layout outer, const Layout& inner) {
  outer.axes.insert(outer.axes.end(), inner.axes.begin(), inner.axes.end());
  outer.offset += inner.offset;
  return outer;
}

std::optional<Removed> without(const Layout& layout, Along along, std::int64_t count) {
  Layout rest = simplified(layout);
  const auto found = std::ranges::find(rest.axes, along, &Axis::along);
  if (std::ranges::count(rest.axes, along, &Axis::along) != 1 || *found != Axis{count, 1, along})
    return std::nullopt;
  const std::int64_t pitch = Layout{{found + 1, rest.axes.end()}}.size();
  rest.axes.erase(found);
  return Removed{simplified(rest), pitch};
}

std::optional<Layout> layout_listing(const std::vector<float>& indices) {
  const auto at = [&](std::int64_t i) { return static_cast<std::int64_t>(indices[i]); };
  const std::int64_t count = std::ssize(indices);
  Layout layout{{}, at(0)};
  for (std::int64_t place = 1; place < count; place = layout.size()) {
    Axis axis{2, at(place) - at(0)};
    while (axis.size * place < count && at(axis.size * place) == at(0) + axis.size * axis.stride) ++axis.size;
    if (count % (axis.size * place) != 0) return std::nullopt;
    for (std::int64_t i = place; i < axis.size * place; ++i)
      if (at(i) != at(i - place) + axis.stride) return std::nullopt;
    layout.axes.insert(layout.axes.begin(), axis);
  }
  return layout;
}

}  // namespace onekernel::lift
