#include "models/coded_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {
namespace {

constexpr int kNibbles = 8;        // in a word
constexpr int kWordsPerLine = 16;  // of the cache
constexpr std::uint8_t kMiddleCode = 8;
// Where in an AWQ word each of its outputs is.
constexpr std::array<int, kNibbles> kAwqShifts = {0, 16, 4, 20, 8, 24, 12, 28};

// Rows within one matrix of a stack, and where they go.
struct RowRun {
  std::int64_t matrix;
  std::int64_t first;
  std::int64_t count;
  std::uint8_t* codes;
  float* scales;
  std::uint8_t* zeros;

  [[nodiscard]] std::int64_t end() const { return first + count; }
};

std::int64_t blocks_across(const CodedMatrix& matrix) {
  return ceil_div(matrix.columns, matrix.scheme.block_columns);
}

std::vector<float> read_scales(const StoredTensor& tensor, std::int64_t first, std::int64_t count) {
  std::vector<float> scales(count);
  if (tensor.dtype) {
    read_elements(tensor, first, DType::float32, std::as_writable_bytes(std::span(scales)));
    return scales;
  }
  static const std::array<float, 256> e8m0 = [] {
    std::array<float, 256> powers{};
    for (int code = 0; code < 255; ++code) powers[code] = std::ldexp(1.0F, code - 127);
    powers[255] = std::numeric_limits<float>::quiet_NaN();
    return powers;
  }();
  std::ranges::transform(read_raw<std::uint8_t>(tensor, first, count), scales.begin(),
                         [](std::uint8_t code) { return e8m0[code]; });
  return scales;
}

// Gives each of the run's groups the `value(row, block)` of the block that it lies in.
template <class T, class Lookup>
void fill_groups(const CodedMatrix& matrix, const RowRun& run, T* out, const Lookup& value) {
  const int group = matrix.scheme.format().group;
  const std::int64_t groups = ceil_div(matrix.columns, group);
  const std::int64_t repeats = matrix.scheme.block_columns / group;
  for (std::int64_t row = run.first; row < run.end(); ++row, out += groups)
    for (std::int64_t block = 0, at = 0; at < groups; ++block)
      for (const std::int64_t end = std::min(groups, at + repeats); at < end; ++at)
        out[at] = value(row, block);
}

void unpack_row(const std::uint32_t* words, std::int64_t columns, std::uint8_t* __restrict out) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(words);
  for (std::int64_t pair = 0; pair < columns / 2; ++pair) {
    out[2 * pair] = bytes[pair] & 15;
    out[2 * pair + 1] = bytes[pair] >> 4;
  }
  if (columns % 2 != 0) out[columns - 1] = bytes[columns / 2] & 15;
}

// compressed-tensors' are signed: bytes in the shape of the scales, or nibbles along the outputs.
void read_compressed_zeros(const CodedMatrix& matrix, const RowRun& run) {
  if (!matrix.zeros) return fill_groups(matrix, run, run.zeros, [](auto, auto) { return kMiddleCode; });
  const bool is_packed = matrix.zeros->format == "I32";
  const std::int64_t height = is_packed ? kNibbles : matrix.scheme.block_rows;
  const std::int64_t across = blocks_across(matrix);
  const std::int64_t top = run.first / height;
  const std::int64_t first = (run.matrix * ceil_div(matrix.rows, height) + top) * across;
  const std::int64_t count = (ceil_div(run.end(), height) - top) * across;
  const auto index = [&](std::int64_t row, std::int64_t block) {
    return (row / height - top) * across + block;
  };
  if (is_packed) {
    const auto words = read_raw<std::uint32_t>(*matrix.zeros, first, count);
    return fill_groups(matrix, run, run.zeros, [&](std::int64_t row, std::int64_t block) {
      return words[index(row, block)] >> (row % kNibbles * 4) & 15;
    });
  }
  const auto points = read_raw<std::int8_t>(*matrix.zeros, first, count);
  require(std::ranges::all_of(points, [](int point) { return point >= -kMiddleCode && point < kMiddleCode; }),
          "{} is damaged: a weight_zero_point does not fit in 4 bits", matrix.zeros->file->name());
  fill_groups(matrix, run, run.zeros,
              [&](std::int64_t row, std::int64_t block) { return points[index(row, block)] + kMiddleCode; });
}

void read_by_output(const CodedMatrix& matrix, const RowRun& run) {
  const std::int64_t columns = matrix.columns;
  const std::int64_t first = run.matrix * matrix.rows + run.first;
  if (matrix.scheme.packing == Packing::fp8) {
    matrix.codes.file->read(matrix.codes.offset + first * columns,
                            std::as_writable_bytes(std::span(run.codes, run.count * columns)));
  } else {
    const std::int64_t width = ceil_div(columns, kNibbles);
    const auto words = read_raw<std::uint32_t>(matrix.codes, first * width, run.count * width);
    for (std::int64_t row = 0; row < run.count; ++row)
      unpack_row(&words[row * width], columns, run.codes + row * columns);
  }

  const std::int64_t height = matrix.scheme.block_rows;
  const std::int64_t across = blocks_across(matrix);
  const std::int64_t top = run.first / height;
  const std::vector<float> scales =
      read_scales(matrix.scales, (run.matrix * ceil_div(matrix.rows, height) + top) * across,
                  (ceil_div(run.end(), height) - top) * across);
  fill_groups(matrix, run, run.scales, [&](std::int64_t row, std::int64_t block) {
    return scales[(row / height - top) * across + block];
  });
  if (matrix.scheme.packing == Packing::compressed) read_compressed_zeros(matrix, run);
}

// Calls `use(column, words)` for the columns from `first` to `end` of a table of words. A strip of them is
// transposed at a time, so that each line of the cache is fetched once.
template <class Use>
void for_word_columns(const std::vector<std::uint32_t>& table, std::int64_t width, std::int64_t first,
                      std::int64_t end, const Use& use) {
  const std::int64_t height = std::ssize(table) / width;
  // An odd number of lines apart, the strip's columns do not evict each other.
  const std::int64_t stride = (ceil_div(height, kWordsPerLine) | 1) * kWordsPerLine;
  std::vector<std::uint32_t> strip(kWordsPerLine * stride);
  for (std::int64_t left = first; left < end; left += kWordsPerLine) {
    const std::int64_t count = std::min<std::int64_t>(kWordsPerLine, end - left);
    for (std::int64_t y = 0; y < height; ++y)
      for (std::int64_t x = 0; x < count; ++x) strip[x * stride + y] = table[y * width + left + x];
    for (std::int64_t x = 0; x < count; ++x) use(left + x, &strip[x * stride]);
  }
}

void pick_nibbles(const std::uint32_t* words, std::int64_t count, int shift, std::uint8_t* __restrict out) {
  for (std::int64_t i = 0; i < count; ++i) out[i] = words[i] >> shift & 15;
}

void read_by_input(const CodedMatrix& matrix, const WholeMatrix& whole, const RowRun& run) {
  const bool is_awq = matrix.scheme.packing == Packing::awq;
  const std::int64_t columns = matrix.columns;
  const std::int64_t width = matrix.rows / kNibbles;
  const auto codes_of = [&](std::int64_t row) { return run.codes + (row - run.first) * columns; };
  if (is_awq) {
    for_word_columns(whole.codes, width, run.first / kNibbles, ceil_div(run.end(), kNibbles),
                     [&](std::int64_t word, const std::uint32_t* words) {
                       const std::int64_t end = std::min(run.end(), (word + 1) * kNibbles);
                       for (std::int64_t row = std::max(run.first, word * kNibbles); row < end; ++row)
                         pick_nibbles(words, columns, kAwqShifts[row % kNibbles], codes_of(row));
                     });
  } else {
    for_word_columns(
        whole.codes, matrix.rows, run.first, run.end(),
        [&](std::int64_t row, const std::uint32_t* words) { unpack_row(words, columns, codes_of(row)); });
  }

  fill_groups(matrix, run, run.scales,
              [&](std::int64_t row, std::int64_t block) { return whole.scales[block * matrix.rows + row]; });
  fill_groups(matrix, run, run.zeros, [&](std::int64_t row, std::int64_t block) {
    const std::int64_t shift = is_awq ? kAwqShifts[row % kNibbles] : row % kNibbles * 4;
    return whole.zeros[block * width + row / kNibbles] >> shift & 15;
  });
}

// Makes each nibble the zero point itself.
void restore_zeros(const CodedMatrix& matrix, std::vector<std::uint32_t>& words) {
  constexpr std::uint32_t kOnes = 0x11111111;
  constexpr std::uint32_t kMiddles = kMiddleCode * kOnes;
  for (std::uint32_t& word : words) {
    if (matrix.scheme.symmetric) {
      // Some published files are in the second format, and say that they are in the first.
      if (word != kMiddles && word != kMiddles - kOnes)
        fail<InputError>(
            "config.json says that GPTQ is symmetric, but {} has other zero points: set sym to false",
            matrix.codes.file->name());
      word = kMiddles;
    } else if (matrix.scheme.zeros_less_one) {
      // GPTQModel takes the ones from a whole word, so a zero point of 0 has borrowed from the next.
      word += kOnes;
    }
  }
}

void reorder_columns(const ColumnOrder& order, std::vector<std::uint8_t>& codes) {
  std::vector<std::uint8_t> stored(order.size());
  for (auto row = codes.begin(); row != codes.end(); row += std::ssize(order)) {
    std::copy_n(row, order.size(), stored.begin());
    std::ranges::transform(order, row, [from = stored.data()](std::int32_t column) { return from[column]; });
  }
}

}  // namespace

WholeMatrix::WholeMatrix(const CodedMatrix& matrix)
    : codes(read_raw<std::uint32_t>(matrix.codes, 0, matrix.rows * matrix.columns / kNibbles)),
      scales(read_scales(matrix.scales, 0, matrix.rows * blocks_across(matrix))) {
  if (matrix.zeros) zeros = read_raw<std::uint32_t>(*matrix.zeros, 0, std::ssize(scales) / kNibbles);
  restore_zeros(matrix, zeros);
}

void read_coded_rows(const CodedMatrix& matrix, const WholeMatrix* whole, std::int64_t first,
                     std::int64_t count, CodedRows& out) {
  ensure(first >= 0 && count >= 0 && first <= matrix.matrices * matrix.rows - count,
         "{} rows from row {} are not within {} matrices of {}", count, first, matrix.matrices, matrix.rows);
  const WeightFormat format = matrix.scheme.format();
  const std::int64_t groups = ceil_div(matrix.columns, format.group);
  const std::int64_t zeros = format.coding == Coding::int4 ? groups : 0;
  out.codes.resize(count * matrix.columns);
  out.scales.resize(count * groups);
  out.zeros.resize(count * zeros);
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t row = (first + done) % matrix.rows;
    const RowRun run{.matrix = (first + done) / matrix.rows,
                     .first = row,
                     .count = std::min(count - done, matrix.rows - row),
                     .codes = out.codes.data() + done * matrix.columns,
                     .scales = out.scales.data() + done * groups,
                     .zeros = out.zeros.data() + done * zeros};
    if (matrix.is_by_input())
      read_by_input(matrix, *whole, run);
    else
      read_by_output(matrix, run);
    done += run.count;
  }
  if (matrix.order) reorder_columns(*matrix.order, out.codes);
}

}  // namespace onekernel
