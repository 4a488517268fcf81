// Layouts: where each element of a row-major tensor comes from, as an affine function of its index.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "tensor/ir/graph.h"

namespace onekernel::lift {

// What an axis walks along. The keys are attention's, or the experts that a token has chosen.
enum class Along : std::uint8_t { column, token, key };

struct Axis {
  std::int64_t size = 1;
  std::int64_t stride = 0;  // 0 repeats a column
  Along along = Along::column;
  auto operator<=>(const Axis&) const = default;
};

// The axes cut the tensor's flat index into digits, so a reshape changes nothing.
struct Layout {
  std::vector<Axis> axes;
  std::int64_t offset = 0;  // in columns: tokens and keys start at 0

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] Dims dims() const;
  [[nodiscard]] Dims strides() const;
  auto operator<=>(const Layout&) const = default;
};

Layout dense(const Dims& dims);
// With the last two axes swapped.
Layout transposed(const Dims& dims);
// Of a view in its operand's flat index.
Layout layout_of(const tensor::Graph& graph, const tensor::Node& view);

// With the fewest axes.
Layout simplified(const Layout& layout);
// Without the axes that repeat, and the layout that repeats a dense copy of that to give the whole again.
Layout compacted(const Layout& layout);
Layout spread(const Layout& layout);

// `outer` picks elements by their flat index, and this says where `inner` has those. Axes of `outer` may be
// split, but keep their order. There is no answer if that is not affine, or skips the first token or key.
std::optional<Layout> composed(const Layout& inner, const Layout& outer);

// Splits axes until all the layouts have the same sizes. They must have as many elements.
std::optional<std::vector<Layout>> aligned(const std::vector<Layout>& layouts);

// A layout as whole rows of `inner` elements: where each row starts, and what it holds from there.
struct Halves {
  Layout outer;  // has the offset
  Layout inner;
};
std::optional<Halves> split(const Layout& layout, std::int64_t inner);
Layout joined(Layout outer, const Layout& inner);

// The layout without the axis that goes `along`, and how far apart that one's steps are in the flat index.
// There must be one such axis, with all `count` steps in order.
struct Removed {
  Layout rest;
  std::int64_t pitch = 0;
};
std::optional<Removed> without(const Layout& layout, Along along, std::int64_t count);

// The layout that lists these indices, if there is one.
std::optional<Layout> layout_listing(const std::vector<float>& indices);

}  // namespace onekernel::lift
