#include <algorithm>

#include "base/util.h"
#include "ops/matmul/matmul.h"
#include "ops/matmul/products.h"

namespace onekernel::ops {
namespace {

// Rows between two visits to the epilogue. Each visit interrupts the stream of weights, but the sums of a
// wide step should stay in the cache until it comes.
constexpr std::int64_t kBatchRows = 1024;

}  // namespace

Products::Products(const cpu::TaskView& task, std::int64_t depth, int arms)
    : task_(task),
      depth_(depth),
      arms_(arms),
      inputs_(task.scratch().take<float>(task.tokens().width * padded_depth(depth))),
      sums_(task.scratch().take<float>(task.tokens().width * kBatchRows)),
      unpacked_(task.packing().is_plain() ? nullptr
                                          : task.scratch().take<float>(kTileRows * padded_depth(depth))) {}

void Products::add(const Row& row) {
  float* input = inputs_ + count_ * padded_depth(depth_);
  rows_.at(count_++) = row;
  task_.input(0, row.token, {row.input_column, row.input_column + depth_}, input);
  task_.round(input, depth_);
  std::fill(input + depth_, input + padded_depth(depth_), 0.0F);
}

// The sums have the same order either way, so a format gives the bits of its weights as a plain matrix.
void Products::multiply(std::int64_t first_tile, std::int64_t tiles) const {
  const std::int64_t padded = padded_depth(depth_);
  const std::int64_t pitch = tile_pitch(tile_bytes(task_.packing(), task_.anchor_dtype(), depth_));
  const std::byte* first = task_.matrix() + first_tile * pitch;
  if (unpacked_ == nullptr) return task_.kernels().multiply(first, tiles, padded, inputs_, count_, sums_);
  std::array<float, std::size_t{kMaxWidth} * kTileRows> sums{};
  for (std::int64_t tile = 0; tile < tiles; ++tile) {
    unpack_tile(task_.packing(), task_.anchor_dtype(), depth_, first + tile * pitch, unpacked_);
    task_.kernels().multiply(reinterpret_cast<const std::byte*>(unpacked_), 1, padded, inputs_, count_,
                             sums.data());
    for (std::int64_t i = 0; i < count_; ++i)
      std::copy_n(&sums[i * kTileRows], kTileRows, sums_ + (i * tiles + tile) * kTileRows);
  }
}

void Products::run(std::int64_t first_tile, Interval columns) const {
  for (std::int64_t begin = columns.begin; begin < columns.end; begin += kBatchRows / arms_) {
    const std::int64_t end = std::min(begin + kBatchRows / arms_, columns.end);
    const std::int64_t tiles = ceil_div((end - begin) * arms_, kTileRows);
    multiply(first_tile + begin * arms_ / kTileRows, tiles);
    for (int i = 0; i < count_; ++i) {
      const Row& row = rows_.at(i);
      task_.finish(row.token, {row.output_column + begin, row.output_column + end},
                   sums_ + i * tiles * kTileRows, arms_, row.expert);
    }
  }
}

void Matmul::run(const cpu::TaskView& task) const {
  Products products(task, depth, arms);
  for (int token = 0; token < task.tokens().width; ++token) products.add({token});
  products.run(0, task.columns());
}

}  // namespace onekernel::ops
