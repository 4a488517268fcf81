#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/convert.h"
#include "ops/attention/attention.h"
#include "ops/cpu/task_view.h"

namespace onekernel::ops {
namespace {

// As in cache_index. The prologue of a part is the next after the queries'.
constexpr int kKey = 0;
constexpr int kValue = 1;

// One sequence's keys and values of one KV head. This step's are kept apart, because another task may still
// be writing them to the cache. They have the cache's format, so a token's sums do not depend on where a row
// is.
class KvHead {
 public:
  KvHead(const Attention& attention, const cpu::TaskView& task)
      : attention_(attention),
        task_(task),
        tokens_(task.tokens()),
        row_bytes_(padded_depth(attention.head_size) * size_of(task.anchor_dtype())),
        fresh_(task.scratch().take<std::byte>(row_bytes_ * 2 * tokens_.width)),
        values_(task.scratch().take<float>(attention.head_size)) {}

  // Works out a sequence's rows of a KV head, and puts them in the cache too if this task `owns` it.
  void start(Interval rows, int kv_head, bool owns) {
    first_row_ = static_cast<int>(rows.begin);
    kv_head_ = kv_head;
    const std::int64_t size = attention_.head_size;
    for (const int part : {kKey, kValue}) {
      for (int token = first_row_; token < rows.end; ++token) {
        std::byte* row = fresh(part, token);
        task_.input(1 + part, token, {kv_head * size, (kv_head + 1) * size}, values_);
        std::memset(row, 0, row_bytes_);
        convert(values_, DType::float32, row, task_.anchor_dtype(), size);
        if (!owns) continue;
        std::memcpy(tokens_.is_tentative(token)
                        ? row_at(tokens_.spare_page + token / kPagePositions, token, part)
                        : cached(part, tokens_.position[token]),
                    row, row_bytes_);
      }
    }
  }

  // Calls use(rows, index of the first among `positions`, count) for each run of rows that lie together.
  template <class Use>
  void for_each_run(int token, int part, Interval positions, Use use) const {
    const std::int64_t step_begin = tokens_.position[first_row_];
    std::int64_t at = positions.begin;
    while (at < step_begin) {
      const std::int64_t end = std::min(step_begin, round_up(at + 1, kPagePositions));
      if (end < step_begin) prefetch_page(cached(part, end));
      use(cached(part, at), at - positions.begin, end - at);
      at = end;
    }
    if (!tokens_.is_tentative(token))
      return use(fresh(part, first_row_ + at - step_begin), at - positions.begin, positions.end - at);
    const auto use_row = [&](int row) {
      if (tokens_.position[row] >= at) use(fresh(part, row), tokens_.position[row] - positions.begin, 1);
    };
    use_row(first_row_);
    tokens_.for_path(token, use_row);
  }

 private:
  // Pages lie anywhere, so the processor cannot guess the next one.
  void prefetch_page(const std::byte* rows) const {
    for (std::int64_t at = 0; at < kPagePositions * row_bytes_; at += cpu::kLineBytes)
      __builtin_prefetch(rows + at);
  }
  [[nodiscard]] std::byte* fresh(std::int64_t part, std::int64_t token) const {
    return fresh_ + (part * tokens_.width + token) * row_bytes_;
  }
  [[nodiscard]] std::byte* cached(int part, std::int64_t position) const {
    return row_at(tokens_.pages_of(first_row_)[position / kPagePositions], position, part);
  }
  [[nodiscard]] std::byte* row_at(std::int64_t page, std::int64_t position, int part) const {
    return task_.cache() + cache_index(page, static_cast<int>(position % kPagePositions), kv_head_, part,
                                       attention_.kv_heads, attention_.head_size) *
                               size_of(task_.anchor_dtype());
  }

  const Attention& attention_;
  const cpu::TaskView& task_;
  const cpu::Tokens& tokens_;
  std::int64_t row_bytes_;
  std::byte* fresh_;
  float* values_;
  int first_row_ = 0;
  int kv_head_ = 0;
};

// Turns scores into the numerators of their softmax, and returns its denominator.
float exponentiate(float* scores, std::int64_t count, float scale, float soft_cap, float sink) {
  for (std::int64_t i = 0; i < count; ++i) scores[i] *= scale;
  if (soft_cap != 0)
    for (std::int64_t i = 0; i < count; ++i) scores[i] = soft_cap * std::tanh(scores[i] / soft_cap);
  const float largest = cpu::reduce(Reduction::max, scores, count);
  for (std::int64_t i = 0; i < count; ++i) scores[i] = std::exp(scores[i] - largest);
  return cpu::reduce(Reduction::sum, scores, count) + std::exp(sink - largest);
}

}  // namespace

void Attention::run(const cpu::TaskView& task) const {
  const cpu::Tokens& tokens = task.tokens();
  const cpu::Kernels& kernels = task.kernels();
  const std::int64_t padded = padded_depth(head_size);
  const auto visible = [&](int token) {
    const std::int64_t end = std::int64_t{tokens.position[token]} + 1;
    return Interval{window == 0 ? 0 : std::max<std::int64_t>(0, end - window), end};
  };
  KvHead kv(*this, task);
  auto* query = task.scratch().take<float>(padded);
  auto* result = task.scratch().take<float>(padded);
  std::int64_t longest = 0;
  for (int token = 0; token < tokens.width; ++token) longest = std::max(longest, visible(token).size());
  auto* scores = task.scratch().take<float>(longest);
  std::fill_n(query, padded, 0.0F);

  const int sharing = heads / kv_heads;
  const auto attend = [&](int token, Interval columns) {
    task.input(0, token, columns, query);
    task.round(query, head_size);
    const Interval positions = visible(token);
    kv.for_each_run(token, kKey, positions,
                    [&](const std::byte* rows, std::int64_t first, std::int64_t count) {
                      kernels.dot_rows(rows, count, padded, query, scores + first);
                    });
    float sink = -std::numeric_limits<float>::infinity();
    if (has_sinks) task.input(3, token, {columns.begin / head_size, columns.end / head_size}, &sink);
    const float total = exponentiate(scores, positions.size(), scale, soft_cap, sink);
    std::fill_n(result, padded, 0.0F);
    kv.for_each_run(token, kValue, positions,
                    [&](const std::byte* rows, std::int64_t first, std::int64_t count) {
                      kernels.add_rows(rows, count, padded, scores + first, result);
                    });
    for (int i = 0; i < head_size; ++i) result[i] /= total;
    task.finish(token, columns, result);
  };

  // The members of a team take the sequences in turn.
  Interval rows;
  for (int sequence = 0; rows.end < tokens.width; ++sequence) {
    rows = {rows.end, rows.end + 1};
    while (rows.end < tokens.width && tokens.seat[rows.end] == tokens.seat[rows.begin]) ++rows.end;
    if (sequence % task.team().members != task.team().member) continue;
    for (std::int64_t begin = task.columns().begin; begin < task.columns().end; begin += head_size) {
      const auto head = static_cast<int>(begin / head_size);
      const bool owns = head % sharing == 0;
      if (owns || begin == task.columns().begin) kv.start(rows, head / sharing, owns);
      for (auto token = static_cast<int>(rows.begin); token < rows.end; ++token)
        attend(token, {begin, begin + head_size});
    }
  }
}

}  // namespace onekernel::ops
