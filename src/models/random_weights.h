#pragma once

#include <memory>

#include "onekernel/model.h"

namespace onekernel {

// Values for a decoder's weights that keep its activations near 1. An element depends only on its tensor's
// name and its index, and none is zero, since a GPU draws less power and runs faster on zeros.
std::shared_ptr<const WeightSource> random_weights(const Graph& graph);

}  // namespace onekernel
