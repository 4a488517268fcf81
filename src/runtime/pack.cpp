#include "runtime/pack.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"
#include "formats/lossless.h"
#include "runtime/cores.h"
#include "runtime/packer.h"
#include "runtime/rank_weights.h"

namespace onekernel {
namespace {

constexpr int kMaxThreads = 16;
// Larger jobs call the sink less often, but each thread holds one.
constexpr std::int64_t kJobBytes = std::int64_t{4} << 20;

// Columns of a vector, or whole tiles of a matrix.
struct Job {
  int tensor = 0;
  Interval range;           // in columns or in rows
  std::int64_t offset = 0;  // in its buffer
  std::int64_t bytes = 0;
};

void add_jobs(const Tensor& tensor, int index, const WeightSource& source, std::vector<Job>& jobs) {
  const bool is_matrix = tensor.role == Role::matrix;
  const std::int64_t count = is_matrix ? round_up(tensor.rows, kTileRows) : tensor.columns;
  const std::int64_t bytes_each = is_matrix ? tensor.tile_pitch() / kTileRows : size_of(tensor.dtype);
  // What is quantised is read as float32 first.
  const bool is_quantised = is_scaled(tensor.packing.coding) && !source.has_codes(tensor.name);
  const std::int64_t stride =
      round_up(ceil_div(kJobBytes, is_quantised ? 4 * tensor.columns : bytes_each), kTileRows);
  for (std::int64_t begin = 0; begin < count; begin += stride) {
    const Interval range{begin, std::min(begin + stride, count)};
    jobs.push_back({index, range, begin * bytes_each, range.size() * bytes_each});
  }
}

void run_jobs(const std::vector<Job>& jobs, const WeightSource& source,
              const std::function<void(const Job&, Packer&)>& run, const LoadProgress& progress) {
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
        run(jobs[i], packer);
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

}  // namespace

LoadProgress one_of(const LoadProgress& progress, int index, int loads) {
  return [&progress, index, loads](std::int64_t done, std::int64_t total) {
    if (progress) progress(index * total + done, loads * total);
  };
}

void pack_weights(const Plan& plan, const WeightSource& source, const WeightSink& sink,
                  const LoadProgress& progress) {
  const std::vector<Tensor>& tensors = plan.program.tensors;
  std::vector<Job> jobs;
  for (int i = 0; i < count_of(tensors); ++i) {
    if (tensors[i].role != Role::matrix && tensors[i].role != Role::vector) continue;
    add_jobs(tensors[i], i, source, jobs);
    ensure(jobs.back().offset + jobs.back().bytes <= plan.layout.buffers[i].bytes,
           "{} does not fit its buffer", tensors[i].name);
  }
  const auto pack = [&](const Job& job, Packer& packer) {
    const Tensor& tensor = tensors[job.tensor];
    const std::int64_t offset = plan.layout.buffers[job.tensor].offset + job.offset;
    if (tensor.role == Role::matrix) return sink(offset, packer.pack(tensor, job.range));
    std::vector<std::byte> bytes(job.bytes);
    if (tensor.values.empty()) {
      source.read(tensor.name, job.range.begin, tensor.dtype, bytes);
    } else {
      convert(&tensor.values[job.range.begin], DType::float32, bytes.data(), tensor.dtype, job.range.size());
    }
    sink(offset, bytes);
  };
  run_jobs(jobs, source, pack, progress);
}

std::vector<int> survey_patches(const Plan& plan, const WeightSource& source, const LoadProgress& progress) {
  const std::vector<Tensor>& tensors = plan.program.tensors;
  std::vector<Job> jobs;
  for (int i = 0; i < count_of(tensors); ++i)
    if (tensors[i].packing.is_lossless()) add_jobs(tensors[i], i, source, jobs);
  std::vector<int> needed(tensors.size());
  std::mutex mutex;
  const auto count = [&](const Job& job, Packer& packer) {
    const Tensor& matrix = tensors[job.tensor];
    const std::span plain = packer.pack_plain(matrix, job.range);
    int most = 0;
    for (std::int64_t row = 0; row < job.range.size(); row += kTileRows)
      most = std::max(most, count_patches(matrix.columns, &plain[2 * packed_index(row, 0, matrix.columns)]));
    const std::scoped_lock lock(mutex);
    needed[job.tensor] = std::max(needed[job.tensor], most);
  };
  for (int rank = 0; rank < plan.target.ranks; ++rank)
    run_jobs(jobs, RankWeights(source, plan.shards, rank), count, one_of(progress, rank, plan.target.ranks));
  return needed;
}

}  // namespace onekernel
