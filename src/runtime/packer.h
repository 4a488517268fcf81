// Reads some of a matrix's rows from their source, and packs them.
#pragma once

#include <span>
#include <vector>

#include "onekernel/model.h"
#include "ops/program.h"

namespace onekernel {

// One thread's buffers. What it returns lasts until its next call. `rows` are whole tiles.
class Packer {
 public:
  explicit Packer(const WeightSource& source) : source_(source) {}

  // In the matrix's own format.
  std::span<const std::byte> pack(const Tensor& matrix, Interval rows);
  // As if it were plain. Padding is zero.
  std::span<const std::byte> pack_plain(const Tensor& matrix, Interval rows);

 private:
  // Where one of those rows comes from.
  struct Row {
    int piece = 0;
    std::int64_t from = 0;  // in the piece
    std::int64_t to = 0;    // among those that are packed
  };

  static std::vector<Row> rows_of(const Tensor& matrix, Interval range);
  void gather(const Tensor& matrix, DType dtype, std::int64_t count, std::span<const Row> rows);
  template <std::int64_t Size>
  void gather_straight(const Tensor& matrix, DType dtype, std::span<const Row> rows);
  template <std::int64_t Size>
  void gather_transposed(const Tensor& matrix, DType dtype, std::span<const Row> rows);
  void copy_codes(const Tensor& matrix, std::span<const Row> rows);
  void quantise(const Tensor& matrix, std::int64_t count, std::span<const Row> rows);
  void put_codes(const Tensor& matrix, std::int64_t from, const Row& row);

  const WeightSource& source_;
  std::vector<std::byte> read_;
  std::vector<std::byte> plain_;
  CodedRows codes_;
  std::vector<std::byte> coded_;
};

}  // namespace onekernel
