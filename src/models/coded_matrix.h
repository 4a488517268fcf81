// A quantised matrix, or a stack of them, as a checkpoint holds it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "models/quantization_config.h"
#include "models/safetensors.h"

namespace onekernel {

// The stored column that each served column is.
using ColumnOrder = std::vector<std::int32_t>;

// Its tensors' dtypes and shapes have been checked.
struct CodedMatrix {
  Scheme scheme;
  std::int64_t matrices = 1;  // blocks start anew in each
  std::int64_t rows = 0;      // of one
  std::int64_t columns = 0;
  StoredTensor codes;
  StoredTensor scales;
  std::optional<StoredTensor> zeros;
  std::shared_ptr<const ColumnOrder> order;  // null if it is the stored one

  // Whether a row's codes are spread over the whole tensor.
  [[nodiscard]] bool is_by_input() const {
    return scheme.packing == Packing::gptq || scheme.packing == Packing::awq;
  }
};

// All of a matrix that is stored by input, so that a run of rows takes no system call for each input.
struct WholeMatrix {
  explicit WholeMatrix(const CodedMatrix& matrix);

  std::vector<std::uint32_t> codes;
  std::vector<float> scales;
  std::vector<std::uint32_t> zeros;
};

// As WeightSource::read_codes. `whole` is needed just if the matrix is stored by input.
void read_coded_rows(const CodedMatrix& matrix, const WholeMatrix* whole, std::int64_t first,
                     std::int64_t count, CodedRows& out);

// `count` elements from `first` on, as they are stored.
template <class T>
std::vector<T> read_raw(const StoredTensor& tensor, std::int64_t first, std::int64_t count) {
  std::vector<T> values(count);
  tensor.file->read(tensor.offset + first * sizeof(T), std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace onekernel
