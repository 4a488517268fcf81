#pragma once

#include <map>
#include <memory>
#include <string>

#include "onekernel/model.h"

namespace onekernel {

struct RandomScales {
  double norm_mean = 1;
  std::map<std::string, double> deviations;  // of the matrices that do not go by their fan-in
};

// Values for a decoder's weights that keep its activations near 1. An element depends only on its tensor's
// name and its index, and none is zero, since a GPU draws less power and runs faster on zeros.
std::shared_ptr<const WeightSource> random_weights(const Graph& graph, const RandomScales& scales = {});

}  // namespace onekernel
