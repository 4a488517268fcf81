// How a value is divided among ranks.
#pragma once

#include <optional>
#include <vector>

#include "ir/index_map.h"
#include "onekernel/graph.h"

namespace onekernel {

// Each rank has some indices of one axis, and all of the others. Ranks may have indices in common.
struct Portion {
  int axis = 0;
  std::vector<std::vector<Interval>> runs;  // for each rank, sorted and joined; none if each has everything

  [[nodiscard]] bool is_whole() const { return runs.empty(); }
  // The indices that a rank has.
  [[nodiscard]] std::int64_t size(int rank = 0) const;
  // Whether all ranks have as many, and not the same ones.
  [[nodiscard]] bool is_even() const;
  [[nodiscard]] Portion along(int other_axis) const {
    return is_whole() ? Portion{} : Portion{other_axis, runs};
  }
  bool operator==(const Portion&) const = default;
};

// Neighbouring parts of `each` indices, the first `sharing` ranks having the first part, and so on.
Portion in_parts(int axis, std::int64_t each, int ranks, int sharing = 1);

// The least that has both.
Portion united(const Portion& a, const Portion& b);

// Those of a rank's part.
Dims dims_of(Dims dims, const Portion& portion);

// The least portion of a value with the dims `to` that has all the columns which `map` gives for a portion of
// `from`.
Portion image_of(const Portion& portion, const Dims& from, const IndexMap& map, const Dims& to);

// Those columns as a view of the rank's part `held` of the value, if they are one.
std::optional<prim::View> view_for(int rank, const Portion& portion, const Dims& from, const IndexMap& map,
                                   const Portion& held, const Dims& to);

}  // namespace onekernel
