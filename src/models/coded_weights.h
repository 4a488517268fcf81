// Serves a checkpoint's quantised matrices, and the orders of their columns.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "models/coded_matrix.h"
#include "models/decoder.h"
#include "onekernel/model.h"

namespace onekernel {

class CodedWeights {
 public:
  // Matrices whose columns have the same order get one name for it.
  MatrixForm add(const std::string& name, CodedMatrix matrix);
  // As a matrix or an order.
  [[nodiscard]] bool has(const std::string& name) const {
    return matrices_.contains(name) || orders_.contains(name);
  }
  // A source of these, and of `plain`'s weights.
  [[nodiscard]] std::shared_ptr<const WeightSource> beside(std::shared_ptr<const WeightSource> plain) &&;

 private:
  std::map<std::string, CodedMatrix> matrices_;
  std::map<std::string, std::shared_ptr<const ColumnOrder>> orders_;
  std::map<ColumnOrder, std::string> order_names_;
};

}  // namespace onekernel
