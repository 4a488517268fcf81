// Finds a quantised matrix among a checkpoint's tensors, by the names and shapes that its maker gives them.
#pragma once

#include <optional>
#include <span>

#include "models/coded_matrix.h"
#include "models/decoder.h"

namespace onekernel {

// Checks the matrix's tensors and takes them out of `tensors`, unless it is stored plainly.
std::optional<CodedMatrix> take_coded_matrix(StoredTensors& tensors, const MatrixUse& use,
                                             std::span<const Scheme> schemes);

// Whether a module has codes in place of its tensor "weight".
bool has_packed_codes(const StoredTensors& tensors, const std::string& module);

// For a checkpoint whose config names no scheme.
void refuse_coded_tensors(const StoredTensors& tensors);

}  // namespace onekernel
