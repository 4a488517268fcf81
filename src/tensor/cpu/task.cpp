#include "tensor/cpu/task.h"

#include <algorithm>
#include <cstring>

#include "base/util.h"
#include "ops/cpu/kernels.h"
#include "ops/layout.h"
#include "tensor/cpu/evaluator.h"
#include "tensor/ir/scalar.h"

namespace onekernel::tensor {
namespace {

// A matmul keeps about this many floats of each operand. More of the left one would pack the right one less
// often, and the right one should stay in the second-level cache.
constexpr std::int64_t kLeftFloats = 1 << 20;
constexpr std::int64_t kRightFloats = 1 << 16;
// Rows shorter than this are run through side by side.
constexpr std::int64_t kShortRow = 16;

// Floats are summed and multiplied in double, which keeps a long row accurate.
template <class Total, class T>
Total combined(Function function, Total total, T x) {
  using Scalar = std::conditional_t<std::is_same_v<T, float>, float, scalar::Integer>;
  if (function == Function::maximum) return scalar::maximum(static_cast<Scalar>(total), Scalar{x});
  if (function == Function::minimum) return scalar::minimum(static_cast<Scalar>(total), Scalar{x});
  if constexpr (std::is_same_v<T, float>) {
    return function == Function::add ? total + x : total * x;
  } else {
    return function == Function::add ? scalar::add(Scalar{total}, x) : scalar::multiply(Scalar{total}, x);
  }
}

class Runner {
 public:
  Runner(const Body& body, const PerLoop<Interval>& box, std::span<const void* const> operands, void* output,
         cpu::Scratch& scratch)
      : body_(body),
        box_(box),
        operands_(operands),
        output_(output),
        scratch_(scratch),
        evaluator_(body, operands, scratch),
        results_(terms_under(body.terms, {body.value, body.address})),
        stats_(scratch.take<std::int64_t>(std::int64_t{kRun} * count_of(body.stats))) {}

  bool run() {
    if (body_.kind == Kind::scatter) {
      is_float(body_.output) ? scatter<float>() : scatter<std::int64_t>();
      return !evaluator_.faulted;
    }
    const std::int64_t most_rows = body_.kind == Kind::matmul ? prepare_matmul() : kRun;
    for (std::int64_t batch = box_[Loop::batch].begin; batch < box_[Loop::batch].end; ++batch) {
      evaluator_.at[Loop::batch] = batch;
      for (std::int64_t row = box_[Loop::row].begin; row < box_[Loop::row].end; row += most_rows) {
        rows_ = {row, std::min(row + most_rows, box_[Loop::row].end)};
        for (int stat = 0; stat < count_of(body_.stats); ++stat)
          is_float_stat(stat) ? reduce<float, double>(stat) : reduce<std::int64_t, std::int64_t>(stat);
        body_.kind == Kind::matmul ? multiply() : map();
      }
    }
    return !evaluator_.faulted;
  }

 private:
  [[nodiscard]] bool is_float_stat(int stat) const { return body_.terms[body_.stats[stat].term].is_float; }

  // Calls use(first step, count) for each run of `steps` along `inner`, at each step of `across` along
  // `outer`.
  template <class Use>
  void for_runs(const std::vector<int>& terms, Loop outer, Interval across, Loop inner, Interval steps,
                Use use) {
    PerLoop<std::int64_t>& at = evaluator_.at;
    for (at[outer] = across.begin; at[outer] < across.end; ++at[outer]) {
      for (at[inner] = steps.begin; at[inner] < steps.end;) {
        const std::int64_t row = at[Loop::row] - rows_.begin;
        for (int stat = 0; stat < count_of(body_.stats); ++stat)
          evaluator_.stats[stat] =
              reinterpret_cast<std::byte*>(stats_ + stat * kRun) + row * (is_float_stat(stat) ? 4 : 8);
        if (products_) evaluator_.products = products_ + row * pitch_ + at[Loop::column] - steps.begin;
        const int count = evaluator_.evaluate(terms, inner, steps.end - at[inner]);
        use(at[inner], count);
        at[inner] += count;
      }
    }
  }

  // Whether what `terms` read lies closer together along `loop` than along the depth.
  [[nodiscard]] bool runs_along(const std::vector<int>& terms, Loop loop) const {
    return body_.extents[Loop::depth] < kShortRow ||
           std::ranges::any_of(
               terms,
               [&](int term) {
                 const auto* read = body_.terms[term].as<term::Read>();
                 return read && body_.terms[read->index].varies[Loop::depth] &&
                        stride_along(body_.terms, read->index, Loop::depth) != 1 &&
                        stride_along(body_.terms, read->index, loop).value_or(1) == 1;
               });
  }

  // Either way round, each row takes its values in the order of the depth.
  template <class T, class Total>
  void reduce(int index) {
    const Stat& stat = body_.stats[index];
    const std::vector<int> terms = terms_under(body_.terms, {stat.term});
    std::vector<Total> totals(rows_.size(), std::get<T>(identity(stat.reduction, std::is_same_v<T, float>)));
    if (rows_.size() >= kShortRow && runs_along(terms, Loop::row)) {
      for_runs(terms, Loop::depth, box_[Loop::depth], Loop::row, rows_, [&](std::int64_t row, int count) {
        const auto* values = static_cast<const T*>(evaluator_.values(stat.term));
        Total* own = &totals[row - rows_.begin];
        for (int i = 0; i < count; ++i) own[i] = combined(stat.reduction, own[i], values[i]);
      });
    } else {
      for_runs(terms, Loop::row, rows_, Loop::depth, box_[Loop::depth], [&](std::int64_t, int count) {
        const auto* values = static_cast<const T*>(evaluator_.values(stat.term));
        Total& own = totals[evaluator_.at[Loop::row] - rows_.begin];
        for (int i = 0; i < count; ++i) own = combined(stat.reduction, own, values[i]);
      });
    }
    std::ranges::transform(totals, reinterpret_cast<T*>(stats_ + index * kRun),
                           [](Total x) { return static_cast<T>(x); });
  }

  void store_runs(Loop outer, Interval across, Loop inner, Interval steps) {
    for_runs(results_, outer, across, inner, steps, [&](std::int64_t, int count) {
      const void* values = evaluator_.values(body_.value);
      store(body_.output, output_, evaluator_.indices(body_.address), count, values);
    });
  }

  void map() {
    const Interval columns = box_[Loop::column];
    if (columns.size() < std::min(kShortRow, rows_.size()))
      return store_runs(Loop::column, columns, Loop::row, rows_);
    store_runs(Loop::row, rows_, Loop::column, columns);
  }

  template <class T>
  void scatter() {
    const bool along_depth = box_[Loop::column].size() < std::min(kShortRow, body_.extents[Loop::depth]);
    const Loop outer = along_depth ? Loop::column : Loop::depth;
    const Loop inner = along_depth ? Loop::depth : Loop::column;
    if (!body_.combine) return store_runs(outer, box_[outer], inner, box_[inner]);
    const Function combine = *body_.combine;
    for_runs(results_, outer, box_[outer], inner, box_[inner], [&](std::int64_t, int count) {
      const auto* values = static_cast<const T*>(evaluator_.values(body_.value));
      const Indices addresses = evaluator_.indices(body_.address);
      for (int i = 0; i < count; ++i) {
        T value{};
        load(body_.output, output_, {.first = addresses[i]}, 1, &value);
        value = std::get<T>(converted(combined(combine, value, values[i]), body_.output));
        store(body_.output, output_, {.first = addresses[i]}, 1, &value);
      }
    });
  }

  // Returns the most rows to take at once.
  std::int64_t prepare_matmul() {
    depth_ = padded_depth(body_.extents[Loop::depth]);
    const std::int64_t rows = std::clamp<std::int64_t>(kLeftFloats / depth_, 1,
                                                       std::min<std::int64_t>(kRun, box_[Loop::row].size()));
    pitch_ = std::clamp<std::int64_t>(kRightFloats / depth_ / kTileRows * kTileRows, kTileRows, kRun);
    left_ = scratch_.take<float>(rows * depth_);
    right_ = scratch_.take<float>(pitch_ * depth_);
    sums_ = scratch_.take<float>(rows * pitch_);
    return rows;
  }

  void multiply() {
    const std::int64_t depth = body_.extents[Loop::depth];
    for (std::int64_t row = 0; row < rows_.size(); ++row)
      std::fill_n(left_ + row * depth_ + depth, depth_ - depth, 0.0F);
    for_runs(terms_under(body_.terms, {body_.left}), Loop::row, rows_, Loop::depth, box_[Loop::depth],
             [&](std::int64_t first, int count) {
               std::memcpy(left_ + (evaluator_.at[Loop::row] - rows_.begin) * depth_ + first,
                           evaluator_.values(body_.left), count * sizeof(float));
             });
    const std::vector<int> right = terms_under(body_.terms, {body_.right});
    const std::int64_t block = pitch_;
    for (std::int64_t first = box_[Loop::column].begin; first < box_[Loop::column].end; first += block) {
      const Interval columns{first, std::min(first + block, box_[Loop::column].end)};
      pitch_ = round_up(columns.size(), kTileRows);
      evaluator_.at[Loop::row] = rows_.begin;
      if (!multiply_in_place(columns)) {
        pack_right(right, columns);
        cpu::kernels_for(instructions_, DType::float32)
            .multiply(reinterpret_cast<const std::byte*>(right_), pitch_ / kTileRows, depth_, left_,
                      static_cast<int>(rows_.size()), sums_);
      }
      products_ = sums_;
      store_runs(Loop::row, rows_, Loop::column, columns);
      products_ = nullptr;
    }
    pitch_ = block;
  }

  // For a few rows, packing a plain weight would take longer than the products.
  bool multiply_in_place(Interval columns) {
    const auto* read = body_.terms[body_.right].as<term::Read>();
    if (!read || body_.extents[Loop::row] > 4 || depth_ != body_.extents[Loop::depth] ||
        stride_along(body_.terms, read->index, Loop::depth) != 1 ||
        stride_along(body_.terms, read->index, Loop::column) != depth_)
      return false;
    evaluator_.at[Loop::column] = columns.begin;
    evaluator_.at[Loop::depth] = 0;
    evaluator_.evaluate(terms_under(body_.terms, {read->index}), Loop::depth, 1);
    const Element element = body_.operands[read->operand];
    const std::byte* weights = static_cast<const std::byte*>(operands_[read->operand]) +
                               evaluator_.indices(read->index)[0] * size_of(element);
    for (std::int64_t row = 0; row < rows_.size(); ++row)
      cpu::kernels_for(instructions_, dtype_of(element))
          .dot_rows(weights, columns.size(), depth_, left_ + row * depth_, sums_ + row * pitch_);
    return true;
  }

  void pack_right(const std::vector<int>& terms, Interval columns) {
    if (depth_ != body_.extents[Loop::depth] || pitch_ != columns.size())
      std::fill_n(right_, pitch_ * depth_, 0.0F);
    const PerLoop<std::int64_t>& at = evaluator_.at;
    if (runs_along(terms, Loop::column))
      return for_runs(
          terms, Loop::depth, box_[Loop::depth], Loop::column, columns, [&](std::int64_t first, int count) {
            const auto* values = static_cast<const float*>(evaluator_.values(body_.right));
            for (int i = 0; i < count; ++i)
              right_[packed_index(first - columns.begin + i, at[Loop::depth], depth_)] = values[i];
          });
    for_runs(terms, Loop::column, columns, Loop::depth, box_[Loop::depth],
             [&](std::int64_t first, int count) {
               const auto* values = static_cast<const float*>(evaluator_.values(body_.right));
               for (std::int64_t i = 0, piece = 0; i < count; i += piece) {
                 piece = std::min(count - i, kBlockColumns - (first + i) % kBlockColumns);
                 std::copy_n(values + i, piece,
                             right_ + packed_index(at[Loop::column] - columns.begin, first + i, depth_));
               }
             });
  }

  const Body& body_;
  const PerLoop<Interval>& box_;
  std::span<const void* const> operands_;
  void* output_;
  cpu::Scratch& scratch_;
  cpu::Instructions instructions_ = cpu::best_instructions();
  Evaluator evaluator_;
  std::vector<int> results_;  // the terms of the value and its address
  std::int64_t* stats_;       // kRun places for each, of which `rows_` use the first
  Interval rows_;

  // Of a matmul.
  std::int64_t depth_ = 0;  // padded
  std::int64_t pitch_ = 0;  // of a row of sums
  float* left_ = nullptr;
  float* right_ = nullptr;
  float* sums_ = nullptr;
  const float* products_ = nullptr;  // the sums, while the epilogue runs
};

}  // namespace

bool run_task(const Body& body, const PerLoop<Interval>& box, std::span<const void* const> operands,
              void* output, cpu::Scratch& scratch) {
  scratch.release();
  return Runner(body, box, operands, output, scratch).run();
}

}  // namespace onekernel::tensor
