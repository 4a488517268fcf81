// Every rank runs the same plan. They differ only in these weights, of which each has its own part.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/portion.h"

namespace onekernel {

struct Shard {
  std::string weight;         // that it is a part of
  std::vector<float> values;  // or else these
  Dims dims;                  // of the whole
  Portion portion;            // what lies past the end of its axis is zero
  WeightFormat format;        // of the whole
  int own_group = 0;          // smaller than its own, if the ranks cut through those

  bool operator==(const Shard&) const = default;
};

// By the names that a program's tensors have for them.
using Shards = std::map<std::string, Shard>;

}  // namespace onekernel
