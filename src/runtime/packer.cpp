#include "runtime/packer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/check.h"
#include "base/util.h"
#include "formats/lossless.h"
#include "formats/quantise.h"
#include "formats/scaled.h"

namespace onekernel {
namespace {

// Rows are read this much at a time, so that they are still in the core's cache when they are packed.
constexpr std::int64_t kReadBytes = std::int64_t{256} << 10;
// In a transposed weight a row is one element of each read, so it is cheaper to skip a few than to read
// again.
constexpr std::int64_t kTransposedGap = 64;

// Takes from `rows` the first ones that one read serves: up to `reach` apart, and neighbours up to `gap`.
template <class Row>
std::span<const Row> take_run(std::span<const Row>& rows, std::int64_t reach, std::int64_t gap) {
  std::size_t count = 1;
  while (count < rows.size() && rows[count].piece == rows[0].piece &&
         rows[count].from - rows[0].from < reach && rows[count].from - rows[count - 1].from <= gap)
    ++count;
  return std::exchange(rows, rows.subspan(count)).first(count);
}

}  // namespace

// In the order of the source, so that neighbours there share a read however the arms interleave them.
std::vector<Packer::Row> Packer::rows_of(const Tensor& matrix, Interval range) {
  const int arms = count_of(matrix.arms);
  std::vector<std::int64_t> starts{0};
  for (const Piece& piece : matrix.pieces) starts.push_back(starts.back() + piece.rows);
  const int experts = std::max(matrix.experts, 1);
  const std::int64_t pitch = matrix.rows / experts;
  std::vector<Row> rows;
  for (std::int64_t r = range.begin; r < std::min(range.end, matrix.rows); ++r) {
    const std::int64_t own = r % pitch;
    if (matrix.experts > 0 && own >= matrix.expert_rows) continue;
    const std::int64_t from = r / pitch * (starts.back() / experts) + matrix.arms[own % arms](own / arms);
    ensure(from >= 0 && from < starts.back(), "row {} of {} is in none of its pieces", r, matrix.name);
    const auto piece = static_cast<int>(std::ranges::upper_bound(starts, from) - starts.begin()) - 1;
    rows.push_back({piece, from - starts[piece], r - range.begin});
  }
  std::ranges::sort(rows, {}, [](const Row& row) { return std::pair(row.piece, row.from); });
  return rows;
}

std::span<const std::byte> Packer::pack_plain(const Tensor& matrix, Interval rows) {
  gather(matrix, matrix.dtype, rows.size(), rows_of(matrix, rows));
  return plain_;
}

std::span<const std::byte> Packer::pack(const Tensor& matrix, Interval rows) {
  if (matrix.packing.is_plain()) return pack_plain(matrix, rows);
  const std::int64_t tiles = rows.size() / kTileRows;
  coded_.assign(tiles * matrix.tile_pitch(), std::byte{0});
  if (matrix.packing.is_lossless()) {
    const std::span plain = pack_plain(matrix, rows);
    for (std::int64_t tile = 0; tile < tiles; ++tile)
      require(pack_lossless(matrix.packing.patches, matrix.columns, &plain[tile * plain.size() / tiles],
                            &coded_[tile * matrix.tile_pitch()]),
              "{} does not compress as it did when the model was planned", matrix.name);
    return coded_;
  }
  std::vector<Row> stored = rows_of(matrix, rows);
  const auto others = std::ranges::stable_partition(
      stored, [&](const Row& row) { return source_.has_codes(matrix.pieces[row.piece].weight); });
  copy_codes(matrix, {stored.begin(), others.begin()});
  if (!others.empty()) quantise(matrix, rows.size(), others);
  return coded_;
}

// Into a plain matrix of `count` rows.
void Packer::gather(const Tensor& matrix, DType dtype, std::int64_t count, std::span<const Row> rows) {
  const int size = size_of(dtype);
  plain_.assign(count * padded_depth(matrix.columns) * size, std::byte{0});
  while (!rows.empty()) {
    if (matrix.pieces[rows.front().piece].transposed) {
      const std::span run = take_run(rows, kReadBytes / kBlockColumns / size, kTransposedGap);
      size == 2 ? gather_transposed<2>(matrix, dtype, run) : gather_transposed<4>(matrix, dtype, run);
    } else {
      const std::span run = take_run(rows, kReadBytes / matrix.columns / size, 1);
      size == 2 ? gather_straight<2>(matrix, dtype, run) : gather_straight<4>(matrix, dtype, run);
    }
  }
}

// The size of an element is a constant so that the small copies are inlined.
template <std::int64_t Size>
void Packer::gather_straight(const Tensor& matrix, DType dtype, std::span<const Row> rows) {
  const Row& first = rows.front();
  const std::int64_t columns = matrix.columns;
  read_.resize((rows.back().from + 1 - first.from) * columns * Size);
  const Piece& piece = matrix.pieces[first.piece];
  source_.read(piece.weight, piece.first + first.from * columns, dtype, read_);
  for (const Row& row : rows) {
    const std::byte* from = &read_[(row.from - first.from) * columns * Size];
    std::byte* to = &plain_[packed_index(row.to, 0, columns) * Size];
    std::int64_t column = 0;
    for (; column + kBlockColumns <= columns; column += kBlockColumns)
      std::memcpy(to + column * kTileRows * Size, from + column * Size, kBlockColumns * Size);
    if (column < columns)
      std::memcpy(to + column * kTileRows * Size, from + column * Size, (columns - column) * Size);
  }
}

template <std::int64_t Size>
void Packer::gather_transposed(const Tensor& matrix, DType dtype, std::span<const Row> rows) {
  const Row& first = rows.front();
  const Piece& piece = matrix.pieces[first.piece];
  const std::int64_t line = (rows.back().from + 1 - first.from) * Size;
  read_.resize(kBlockColumns * line);
  for (std::int64_t column = 0; column < matrix.columns; column += kBlockColumns) {
    const std::int64_t count = std::min<std::int64_t>(kBlockColumns, matrix.columns - column);
    for (std::int64_t i = 0; i < count; ++i)
      source_.read(piece.weight, piece.first + (column + i) * piece.rows + first.from, dtype,
                   std::span(read_).subspan(i * line, line));
    for (const Row& row : rows) {
      const std::byte* from = &read_[(row.from - first.from) * Size];
      std::byte* to = &plain_[packed_index(row.to, column, matrix.columns) * Size];
      for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * Size, from + i * line, Size);
    }
  }
}

// Runs are as long as they can be, since most checkpoints store these transposed.
void Packer::copy_codes(const Tensor& matrix, std::span<const Row> rows) {
  while (!rows.empty()) {
    const std::span run = take_run(rows, matrix.rows, 1);
    const Piece& piece = matrix.pieces[run.front().piece];
    require(!piece.transposed, "{} is stored as codes, so the graph cannot transpose it", piece.weight);
    const std::int64_t first = run.front().from;
    source_.read_codes(piece.weight, piece.first / matrix.columns + first, run.back().from + 1 - first,
                       codes_);
    for (const Row& row : run) put_codes(matrix, row.from - first, row);
  }
}

void Packer::quantise(const Tensor& matrix, std::int64_t count, std::span<const Row> rows) {
  gather(matrix, DType::float32, count, rows);
  std::vector<float> numbers(padded_depth(matrix.columns));
  for (const Row& row : rows) {
    for (std::int64_t column = 0; column < matrix.columns; column += kBlockColumns)
      std::memcpy(&numbers[column], &plain_[packed_index(row.to, column, matrix.columns) * sizeof(float)],
                  kBlockColumns * sizeof(float));
    quantise_row(matrix.packing, matrix.dtype, std::span(numbers).first(matrix.columns), codes_,
                 matrix.pieces[row.piece].weight);
    put_codes(matrix, 0, row);
  }
}

void Packer::put_codes(const Tensor& matrix, std::int64_t from, const Row& row) {
  pack_scaled(matrix.packing, matrix.dtype, matrix.columns, codes_, from,
              &coded_[row.to / kTileRows * matrix.tile_pitch()], static_cast<int>(row.to % kTileRows),
              matrix.pieces[row.piece].weight);
}

}  // namespace onekernel
