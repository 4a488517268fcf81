#pragma once

#include "base/check.h"
#include "engine/placement.h"

namespace onekernel::python {

// A model that has been checked but not loaded, so that a bad request is refused before the slow part.
struct Checkpoint : Limits {
  Model model;
  // Gives a float32 model in another dtype, for a device that needs that.
  ModelSource narrowed;

  [[nodiscard]] Model computed_in(DType float32_becomes) const {
    require(static_cast<bool>(narrowed), "the checkpoint has been released");
    return model.dtype == DType::float32 && float32_becomes != DType::float32 ? narrowed(float32_becomes)
                                                                              : model;
  }
  // It refers to this.
  [[nodiscard]] ModelSource source() const {
    return [this](DType float32_becomes) { return computed_in(float32_becomes); };
  }
};

}  // namespace onekernel::python
