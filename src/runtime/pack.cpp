#include "runtime/pack.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>
#include <thread>
#include <vector>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"
#include "runtime/cores.h"

namespace onekernel {
namespace {

constexpr int kMaxThreads = 16;
// Larger jobs call the sink less often, but each thread holds one.
constexpr std::int64_t kJobBytes = std::int64_t{4} << 20;
// Rows are read this much at a time, so that they are still in the core's cache when they are packed.
constexpr std::int64_t kReadBytes = std::int64_t{256} << 10;
// In a transposed weight a row is one element of each read, so it is cheaper to skip a few than to read
// again.
constexpr std::int64_t kTransposedGap = 64;

// Columns of a vector, or whole tiles of a matrix.
struct Job {
  const Tensor* tensor = nullptr;
  Interval range;  // in columns or in rows
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

// Where one of a job's rows comes from.
struct Row {
  int piece = 0;
  std::int64_t from = 0;  // in the piece
  std::int64_t to = 0;    // in the job
};

std::vector<Job> make_jobs(const Plan& plan) {
  std::vector<Job> jobs;
  for (int i = 0; i < count_of(plan.program.tensors); ++i) {
    const Tensor& tensor = plan.program.tensors[i];
    const bool matrix = tensor.role == Role::matrix;
    if (!matrix && tensor.role != Role::vector) continue;
    const std::int64_t count = matrix ? round_up(tensor.rows, kTileRows) : tensor.columns;
    const std::int64_t bytes_each = (matrix ? padded_depth(tensor.columns) : 1) * size_of(tensor.dtype);
    const std::int64_t stride = round_up(ceil_div(kJobBytes, bytes_each), kTileRows);
    const Buffer& buffer = plan.layout.buffers[i];
    ensure(count * bytes_each <= buffer.bytes, "{} does not fit its buffer", tensor.name);
    for (std::int64_t begin = 0; begin < count; begin += stride) {
      const Interval range{begin, std::min(begin + stride, count)};
      jobs.push_back({&tensor, range, buffer.offset + begin * bytes_each, range.size() * bytes_each});
    }
  }
  return jobs;
}

// In the order of the source, so that neighbours there share a read however the arms interleave them.
std::vector<Row> rows_of(const Tensor& matrix, Interval range) {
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

// One thread's buffers.
class Packer {
 public:
  explicit Packer(const WeightSource& source) : source_(source) {}

  std::span<const std::byte> pack(const Job& job) {
    const Tensor& tensor = *job.tensor;
    packed_.assign(job.bytes, std::byte{0});
    if (tensor.role == Role::matrix) {
      const std::vector<Row> rows = rows_of(tensor, job.range);
      size_of(tensor.dtype) == 2 ? pack_rows<2>(tensor, rows) : pack_rows<4>(tensor, rows);
    } else if (tensor.values.empty()) {
      source_.read(tensor.name, job.range.begin, tensor.dtype, packed_);
    } else {
      convert(&tensor.values[job.range.begin], DType::float32, packed_.data(), tensor.dtype,
              job.range.size());
    }
    return packed_;
  }

 private:
  // The size of an element is a constant so that the small copies are inlined.
  template <std::int64_t Size>
  void pack_rows(const Tensor& matrix, std::span<const Row> rows) {
    while (!rows.empty()) {
      const Row& first = rows.front();
      const bool transposed = matrix.pieces[first.piece].transposed;
      const std::int64_t reach = kReadBytes / ((transposed ? kBlockColumns : matrix.columns) * Size);
      std::size_t count = 1;
      while (count < rows.size() && rows[count].piece == first.piece &&
             rows[count].from - first.from < reach &&
             rows[count].from - rows[count - 1].from <= (transposed ? kTransposedGap : 1))
        ++count;
      transposed ? pack_transposed<Size>(matrix, rows.first(count))
                 : pack_plain<Size>(matrix, rows.first(count));
      rows = rows.subspan(count);
    }
  }

  template <std::int64_t Size>
  void pack_plain(const Tensor& matrix, std::span<const Row> rows) {
    const Row& first = rows.front();
    const std::int64_t columns = matrix.columns;
    read_.resize((rows.back().from + 1 - first.from) * columns * Size);
    const Piece& piece = matrix.pieces[first.piece];
    source_.read(piece.weight, piece.first + first.from * columns, matrix.dtype, read_);
    for (const Row& row : rows) {
      const std::byte* from = &read_[(row.from - first.from) * columns * Size];
      std::byte* to = &packed_[packed_index(row.to, 0, columns) * Size];
      std::int64_t column = 0;
      for (; column + kBlockColumns <= columns; column += kBlockColumns)
        std::memcpy(to + column * kTileRows * Size, from + column * Size, kBlockColumns * Size);
      if (column < columns)
        std::memcpy(to + column * kTileRows * Size, from + column * Size, (columns - column) * Size);
    }
  }

  template <std::int64_t Size>
  void pack_transposed(const Tensor& matrix, std::span<const Row> rows) {
    const Row& first = rows.front();
    const Piece& piece = matrix.pieces[first.piece];
    const std::int64_t line = (rows.back().from + 1 - first.from) * Size;
    read_.resize(kBlockColumns * line);
    for (std::int64_t column = 0; column < matrix.columns; column += kBlockColumns) {
      const std::int64_t count = std::min<std::int64_t>(kBlockColumns, matrix.columns - column);
      for (std::int64_t i = 0; i < count; ++i)
        source_.read(piece.weight, piece.first + (column + i) * piece.rows + first.from, matrix.dtype,
                     std::span(read_).subspan(i * line, line));
      for (const Row& row : rows) {
        const std::byte* from = &read_[(row.from - first.from) * Size];
        std::byte* to = &packed_[packed_index(row.to, column, matrix.columns) * Size];
        for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * Size, from + i * line, Size);
      }
    }
  }

  const WeightSource& source_;
  std::vector<std::byte> read_;
  std::vector<std::byte> packed_;
};

}  // namespace

LoadProgress one_of(const LoadProgress& progress, int index, int loads) {
  return [&progress, index, loads](std::int64_t done, std::int64_t total) {
    if (progress) progress(index * total + done, loads * total);
  };
}

void pack_weights(const Plan& plan, const WeightSource& source, const WeightSink& sink,
                  const LoadProgress& progress) {
  const std::vector<Job> jobs = make_jobs(plan);
  std::int64_t total = 0;
  for (const Job& job : jobs) total += job.bytes;
  if (progress) progress(0, total);

  std::atomic<int> next = 0;
  std::atomic<std::int64_t> done = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;  // belongs to the thread that sets `failed`
  const auto work = [&](bool reports) {
    try {
      Packer packer(source);
      for (int i = next++; i < count_of(jobs) && !failed; i = next++) {
        sink(jobs[i].offset, packer.pack(jobs[i]));
        const std::int64_t so_far = done += jobs[i].bytes;
        if (reports && progress && so_far < total) progress(so_far, total);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  {
    const auto threads = std::min<std::int64_t>({usable_cores(), kMaxThreads, ceil_div(total, kJobBytes)});
    std::vector<std::jthread> helpers;
    for (int i = 1; i < threads; ++i) helpers.emplace_back(work, false);
    work(true);
  }
  if (failure) std::rethrow_exception(failure);
  if (progress) progress(total, total);
}

}  // namespace onekernel
