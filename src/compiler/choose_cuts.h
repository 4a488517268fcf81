// Decides which values are stored between stages. All others are computed where they are used.
#pragma once

#include <map>

#include "onekernel/graph.h"

namespace onekernel {

inline constexpr Value kNoAnchor = -1;

// Each stored value, with the anchor whose epilogue ends in it, or kNoAnchor.
using Cuts = std::map<Value, Value>;

// An anchor's epilogue reaches as far as all uses of its result still flow through one value. Besides, a
// value is stored if it is an output, an argmax, a route, a sum over experts or sent to other ranks, or if
// several stages would compute it.
Cuts choose_cuts(const Graph& graph);

}  // namespace onekernel
