#include "support/oracle.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"

namespace onekernel::testing {
namespace {

// A plan rounds in fewer places than the oracle but not in the same ones, so its error is another sample of
// about the same size. The largest element of a sample varies more than its norm does.
constexpr double kNormFactor = 3;
constexpr double kLargestFactor = 6;
// Relative to the values. Float32 functions are a few units in the last place off, where the oracle's are
// half of one.
constexpr double kFunctionError = 0x1p-20;

struct Size {
  double norm = 0;
  double largest = 0;
  std::size_t largest_at = 0;
};

// Two NaNs, or two like infinities, do not differ. One of them is infinitely far from any other number.
Size difference(const Numbers& a, const Numbers& b) {
  Size size;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    const double gap = std::isunordered(a[i], b[i]) ? INFINITY : std::abs(a[i] - b[i]);
    size.norm += gap * gap;
    if (gap > size.largest) size = {size.norm, gap, i};
  }
  size.norm = std::sqrt(size.norm);
  return size;
}

Size magnitude(Numbers numbers) {
  std::erase_if(numbers, [](double number) { return !std::isfinite(number); });
  return difference(numbers, Numbers(numbers.size()));
}

}  // namespace

Oracle::Oracle(const Graph& graph, const WeightSource& weights, const std::vector<int>& ids)
    : graph_(graph),
      exact_(evaluate(graph, weights, ids, Rounding::none)),
      rounded_(evaluate(graph, weights, ids, Rounding::every_node)) {}

void Oracle::keep_tokens(const std::vector<int>& tokens) {
  for (Value value = 0; value < graph_.size(); ++value) {
    if (!graph_[value].type.per_token) continue;
    const std::int64_t columns = graph_[value].type.columns();
    for (Numbers* all : {&exact_[value], &rounded_[value]}) {
      Numbers kept;
      for (const int token : tokens)
        kept.insert(kept.end(), all->begin() + token * columns, all->begin() + (token + 1) * columns);
      *all = std::move(kept);
    }
  }
}

std::string Oracle::fault_in(const std::string& output, const Numbers& got) const {
  const Value value = graph_.outputs().at(output);
  if (got.size() != exact_[value].size())
    return fmt::format("{} has {} numbers instead of {}", output, got.size(), exact_[value].size());
  const std::string fault =
      graph_[value].as<prim::Argmax>() ? fault_in_argmax(value, got) : fault_in_numbers(value, got);
  return fault.empty() ? "" : fmt::format("{} (%{}) {}", output, value, fault);
}

std::string Oracle::fault_in_numbers(Value value, const Numbers& got) const {
  const Numbers& want = exact_[value];
  const Size own = difference(rounded_[value], want);
  if (!std::isfinite(own.norm)) return "overflows in the oracle, which leaves nothing to compare with";
  const Size error = difference(got, want);
  const Size size = magnitude(want);
  if (error.norm <= kNormFactor * own.norm + kFunctionError * size.norm &&
      error.largest <= kLargestFactor * own.largest + kFunctionError * size.largest)
    return "";
  const std::size_t at = error.largest_at;
  const auto columns = static_cast<std::size_t>(graph_[value].type.columns());
  return fmt::format(
      "is {} instead of {} at token {}, column {}. The error has norm {:.3g} and reaches {:.3g}; the "
      "oracle's own has {:.3g} and {:.3g}",
      got[at], want[at], at / columns, at % columns, error.norm, error.largest, own.norm, own.largest);
}

// Rounding may let a close second win. Where nothing is rounded, only the first of the largest will do.
std::string Oracle::fault_in_argmax(Value value, const Numbers& got) const {
  const Value input = graph_[value].inputs[0];
  const std::int64_t columns = graph_[input].type.columns();
  const double slack = kLargestFactor * difference(rounded_[input], exact_[input]).largest;
  for (std::int64_t token = 0; token < std::ssize(got); ++token) {
    const auto score = [&](double column) {
      return exact_[input][token * columns + static_cast<std::int64_t>(column)];
    };
    const double want = exact_[value][token];
    const bool is_column = got[token] >= 0 && got[token] < static_cast<double>(columns);
    const bool is_close = is_column && score(want) - score(got[token]) < slack;
    if (got[token] != want && !is_close)
      return fmt::format("is {} instead of {} at token {}", got[token], want, token);
  }
  return "";
}

}  // namespace onekernel::testing
