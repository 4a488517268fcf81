// What the option `quantization` means for a model on a target.
#pragma once

#include "compiler/compression.h"
#include "onekernel/engine.h"

namespace onekernel {

// It refers to its arguments. `automatic` gives plain matrices. Throws InputError.
Compression compression_of(Quantization kind, const EngineOptions& options, const WeightSource* weights);

// Whether it, or a draft, has lossless matrices.
bool depends_on_weights(const Plan& plan);

// Whether a plan of plain matrices is of a kind that lossless ones are known to speed up.
bool gains_from_lossless(const Plan& plan);

// Whether enough of its matrices compressed. The others waste part of each slot in the ring.
bool has_shrunk(const Plan& lossless, const Plan& plain);

}  // namespace onekernel
