#include "models/coded_weights.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/check.h"
#include "base/convert.h"
#include "base/levels.h"
#include "base/util.h"

namespace onekernel {
namespace {

// Keeps a matrix in memory until as many rows have been asked for as it has. A rank asks for fewer, so the
// oldest also make room for the newest.
class RecentMatrices {
 public:
  std::shared_ptr<const WholeMatrix> get(const CodedMatrix& matrix, std::int64_t rows) {
    const std::shared_ptr<Entry> entry = find(matrix, rows);
    const std::scoped_lock lock(entry->reading);
    if (!entry->whole) entry->whole = std::make_shared<const WholeMatrix>(matrix);
    return entry->whole;
  }

 private:
  // Enough for the largest layers, with a few threads in each of their matrices.
  static constexpr std::int64_t kMostBytes = std::int64_t{512} << 20;
  static constexpr std::size_t kMostEntries = 64;
  static constexpr std::size_t kLeastEntries = 3;  // query, key and value are read in turns

  struct Entry {
    const CodedMatrix* matrix = nullptr;
    std::int64_t rows_asked = 0;
    std::mutex reading;
    std::shared_ptr<const WholeMatrix> whole;
  };

  std::shared_ptr<Entry> find(const CodedMatrix& matrix, std::int64_t rows) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(entries_, &matrix, &Entry::matrix);
    std::shared_ptr<Entry> entry = found != entries_.end() ? *found : std::make_shared<Entry>();
    if (found != entries_.end())
      entries_.erase(found);
    else
      entry->matrix = &matrix;
    entry->rows_asked += rows;
    if (entry->rows_asked < matrix.rows) entries_.push_front(entry);

    std::int64_t bytes = 0;
    for (const auto& kept : entries_) bytes += kept->matrix->codes.bytes;
    for (; entries_.size() > (bytes > kMostBytes ? kLeastEntries : kMostEntries); entries_.pop_back())
      bytes -= entries_.back()->matrix->codes.bytes;
    return entry;
  }

  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  // the newest first
};

void dequantise_row(const WeightFormat& format, const CodedRows& rows, std::int64_t row,
                    std::span<float> out) {
  const std::int64_t columns = std::ssize(out);
  const std::uint8_t* codes = &rows.codes[row * columns];
  std::int64_t group = row * ceil_div(columns, format.group);
  for (std::int64_t column = 0; column < columns; ++group) {
    const float scale = rows.scales[group];
    const float zero = rows.zeros.empty() ? 0.0F : rows.zeros[group];
    for (const std::int64_t end = std::min(columns, column + format.group); column < end; ++column)
      out[column] = (level_of(format.coding, codes[column]) - zero) * scale;
  }
}

class CodedSource final : public WeightSource {
 public:
  CodedSource(std::map<std::string, CodedMatrix> matrices,
              std::map<std::string, std::shared_ptr<const ColumnOrder>> orders,
              std::shared_ptr<const WeightSource> plain)
      : matrices_(std::move(matrices)), orders_(std::move(orders)), plain_(std::move(plain)) {}

  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    if (const auto matrix = matrices_.find(name); matrix != matrices_.end())
      return read_values(matrix->second, first, dtype, out);
    const auto order = orders_.find(name);
    if (order == orders_.end()) return plain_->read(name, first, dtype, out);
    const std::vector<float> columns(order->second->begin(), order->second->end());
    const std::int64_t count = std::ssize(out) / size_of(dtype);
    ensure(first >= 0 && first <= std::ssize(columns) - count, "{} elements from {} are not within {}", count,
           first, name);
    convert(columns.data() + first, DType::float32, out.data(), dtype, count);
  }

  [[nodiscard]] bool has_codes(const std::string& name) const override { return matrices_.contains(name); }

  void read_codes(const std::string& name, std::int64_t first, std::int64_t count,
                  CodedRows& out) const override {
    const auto found = matrices_.find(name);
    if (found == matrices_.end()) return plain_->read_codes(name, first, count, out);
    read_coded_rows(found->second, whole_of(found->second, count).get(), first, count, out);
  }

 private:
  [[nodiscard]] std::shared_ptr<const WholeMatrix> whole_of(const CodedMatrix& matrix,
                                                            std::int64_t rows) const {
    return matrix.is_by_input() ? recent_.get(matrix, rows) : nullptr;
  }

  void read_values(const CodedMatrix& matrix, std::int64_t first, DType dtype,
                   std::span<std::byte> out) const {
    constexpr std::int64_t kRowsAtOnce = 256;
    const std::int64_t columns = matrix.columns;
    const std::int64_t end = first + std::ssize(out) / size_of(dtype);
    const std::int64_t end_row = ceil_div(end, columns);
    const auto whole = whole_of(matrix, end / columns - first / columns);
    CodedRows rows;
    std::vector<float> values(columns);
    for (std::int64_t row = first / columns; row < end_row; ++row) {
      const std::int64_t held = (row - first / columns) % kRowsAtOnce;
      if (held == 0) read_coded_rows(matrix, whole.get(), row, std::min(kRowsAtOnce, end_row - row), rows);
      dequantise_row(matrix.scheme.format(), rows, held, values);
      const std::int64_t from = std::max(first, row * columns);
      convert(values.data() + from % columns, DType::float32, out.data() + (from - first) * size_of(dtype),
              dtype, std::min(end, (row + 1) * columns) - from);
    }
  }

  std::map<std::string, CodedMatrix> matrices_;
  std::map<std::string, std::shared_ptr<const ColumnOrder>> orders_;
  std::shared_ptr<const WeightSource> plain_;
  mutable RecentMatrices recent_;
};

}  // namespace

MatrixForm CodedWeights::add(const std::string& name, CodedMatrix matrix) {
  MatrixForm form{matrix.scheme.format()};
  if (matrix.order) {
    form.order = order_names_.try_emplace(*matrix.order, "(order)." + name).first->second;
    matrix.order = orders_.try_emplace(form.order, matrix.order).first->second;
  }
  matrices_.emplace(name, std::move(matrix));
  return form;
}

std::shared_ptr<const WeightSource> CodedWeights::beside(std::shared_ptr<const WeightSource> plain) && {
  if (matrices_.empty()) return plain;
  return std::make_shared<CodedSource>(std::move(matrices_), std::move(orders_), std::move(plain));
}

}  // namespace onekernel
