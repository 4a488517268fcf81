#include "tensor/compiler/term_writer.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/util.h"

namespace onekernel::tensor {
namespace {

// The graph's own integers count as indices up to here, so that neither a product of two nor its stride
// can overflow.
constexpr std::int64_t kLargestIndex = std::int64_t{1} << 30;

Index just(int term) { return {0, {{term, 1}}}; }

bool is_one_term(const Index& index) {
  return index.offset == 0 && index.addends.size() == 1 && index.addends[0].factor == 1;
}

}  // namespace

int TermWriter::add(const term::Operation& operation, bool is_float) {
  const auto known = std::ranges::find(terms_, operation, &Term::operation);
  if (known != terms_.end()) return static_cast<int>(known - terms_.begin());
  Term term{operation, is_float};
  for (const int input : inputs_of(operation))
    std::ranges::transform(term.varies, terms_[input].varies, term.varies.begin(), std::logical_or{});
  if (const auto* counter = term.as<term::Counter>()) term.varies[counter->loop] = true;
  if (term.as<term::Stat>() || term.as<term::Product>()) {
    for (const Loop loop : {Loop::batch, Loop::row}) term.varies[loop] = extents[loop] > 1;
    term.varies[Loop::column] = term.as<term::Product>() && extents[Loop::column] > 1;
  }
  PerLoop<Interval> whole;
  std::ranges::transform(extents, whole.begin(), [](std::int64_t extent) { return Interval{0, extent}; });
  const Interval bounds =
      bounds_of(operation, [&](int input) { return terms_[input].bounds.value_or(Interval{}); }, whole);
  if (!bounds.empty()) term.bounds = bounds;
  terms_.push_back(std::move(term));
  return count_of(terms_) - 1;
}

Interval TermWriter::bounds(const Index& index) const {
  return bounds_of(index, [&](int input) { return terms_[input].bounds.value_or(Interval{}); }, {});
}

bool TermWriter::varies(const Index& index, Loop loop) const {
  return std::ranges::any_of(index.addends,
                             [&](const term::Addend& a) { return terms_[a.term].varies[loop]; });
}

int TermWriter::term_of(const Index& index) {
  return is_one_term(index) ? index.addends[0].term : add(index, false);
}

std::optional<Index> TermWriter::as_index(int term) const {
  if (const auto* sum = terms_[term].as<term::Sum>()) return *sum;
  if (terms_[term].bounds) return just(term);
  const auto* literal = terms_[term].as<term::Literal>();
  const auto* integer = literal ? std::get_if<std::int64_t>(&literal->value) : nullptr;
  if (integer && *integer >= -kLargestIndex && *integer <= kLargestIndex) return Index{*integer, {}};
  return std::nullopt;
}

Index TermWriter::counter(Loop loop) {
  return extents[loop] == 1 ? Index{} : just(add(term::Counter{loop}, false));
}

Index TermWriter::plus(Index a, const Index& b, std::int64_t factor) {
  a.offset += b.offset * factor;
  for (const term::Addend& addend : b.addends) {
    auto place = std::ranges::lower_bound(a.addends, addend.term, {}, &term::Addend::term);
    if (place == a.addends.end() || place->term != addend.term)
      place = a.addends.insert(place, {addend.term, 0});
    place->factor += addend.factor * factor;
    if (place->factor == 0) a.addends.erase(place);
  }
  return with_digits_joined(std::move(a));
}

// x % 4 + x / 4 % 3 * 4 is x % 12. This is what makes a contiguous tensor's index plain again.
Index TermWriter::with_digits_joined(Index index) {
  for (const term::Addend low : index.addends) {
    const auto* lower = terms_[low.term].as<term::Digit>();
    if (!lower || lower->modulus == 0) continue;
    for (const term::Addend high : index.addends) {
      const auto* upper = terms_[high.term].as<term::Digit>();
      if (!upper || upper->of != lower->of || upper->divisor != lower->divisor * lower->modulus ||
          high.factor != low.factor * lower->modulus)
        continue;
      const Index both = digit(lower->of, lower->divisor, lower->modulus * upper->modulus);
      std::erase_if(index.addends, [&](const term::Addend& a) { return a == low || a == high; });
      return plus(std::move(index), both, low.factor);
    }
  }
  return index;
}

Index TermWriter::digit(int of, std::int64_t divisor, std::int64_t modulus) {
  if (divisor == 1 && modulus == 0) return as_index(of).value_or(Index{});
  return just(add(term::Digit{of, divisor, modulus}, false));
}

const term::Digit* TermWriter::as_digit(const Index& index) const {
  return is_one_term(index) ? terms_[index.addends[0].term].as<term::Digit>() : nullptr;
}

TermWriter::Split TermWriter::split(const Index& index, std::int64_t divisor) const {
  Split parts{{}, {index.offset, {}}};
  for (const auto [term, factor] : index.addends) {
    if (factor % divisor == 0) parts.quotient.addends.push_back({term, factor / divisor});
    if (factor % divisor != 0) parts.rest.addends.push_back({term, factor});
  }
  const std::int64_t least = bounds(parts.rest).begin;
  parts.quotient.offset = least / divisor - (least % divisor < 0 ? 1 : 0);
  parts.rest.offset -= parts.quotient.offset * divisor;
  return parts;
}

std::int64_t TermWriter::clean_factor(const Index& index, std::int64_t divisor) const {
  for (const term::Addend& addend : index.addends)
    if (const std::int64_t factor = std::gcd(addend.factor, divisor);
        factor > 1 && bounds(split(index, factor).rest).end <= factor)
      return factor;
  return 0;
}

Index TermWriter::divided(const Index& index, std::int64_t divisor) {
  const auto [quotient, rest] = split(index, divisor);
  if (bounds(rest).end <= divisor) return quotient;
  if (const std::int64_t factor = clean_factor(rest, divisor))
    return plus(quotient, divided(split(rest, factor).quotient, divisor / factor));
  if (const term::Digit* inner = as_digit(rest); inner && inner->modulus % divisor == 0)
    return plus(quotient, digit(inner->of, inner->divisor * divisor, inner->modulus / divisor));
  return plus(quotient, digit(term_of(rest), divisor, 0));
}

Index TermWriter::modulo(const Index& index, std::int64_t modulus) {
  Index rest = split(index, modulus).rest;
  if (bounds(rest).end <= modulus) return rest;
  if (const std::int64_t factor = clean_factor(rest, modulus)) {
    const Split parts = split(rest, factor);
    return plus(parts.rest, modulo(parts.quotient, modulus / factor), factor);
  }
  if (const term::Digit* inner = as_digit(rest); inner && inner->modulus % modulus == 0)
    return digit(inner->of, inner->divisor, modulus);
  return digit(term_of(rest), 1, modulus);
}

Index TermWriter::clamped(const Index& index, std::int64_t size) {
  const auto [begin, end] = bounds(index);
  if (begin >= 0 && end <= size) return index;
  return size == 1 ? Index{} : just(add(term::Clamp{term_of(index), size}, false));
}

Index TermWriter::checked(int term, std::int64_t size) {
  if (const std::optional<Index> index = as_index(term))
    if (const auto [begin, end] = bounds(*index); begin >= 0 && end <= size) return *index;
  return just(add(term::Checked{term, size}, false));
}

Index TermWriter::offset_of(const Position& position, const Dims& strides) {
  Index offset;
  for (int axis = count_of(position) - 1; axis >= 0; --axis)
    offset = plus(std::move(offset), position[axis], strides[axis]);
  return offset;
}

Position TermWriter::position_of(const Index& element, const Dims& dims) {
  Position position(dims.size());
  std::int64_t stride = 1;
  for (int axis = count_of(dims) - 1; axis >= 0; stride *= dims[axis--])
    if (dims[axis] > 1) position[axis] = modulo(divided(element, stride), dims[axis]);
  return position;
}

int TermWriter::literal(Number value) {
  return add(term::Literal{value}, std::holds_alternative<float>(value));
}

// Arithmetic on an iota stays an index, so that what it selects has exact regions and needs no check.
std::optional<int> TermWriter::apply_to_indices(Function function, const std::vector<int>& operands) {
  const std::optional<Index> a = as_index(operands.front());
  const std::optional<Index> b = as_index(operands.back());
  const auto is_small = [&](const Index& index) {
    return bounds(index).begin >= -kLargestIndex && bounds(index).end <= kLargestIndex;
  };
  if (!a || !b || !is_small(*a) || !is_small(*b)) return std::nullopt;
  if (function == Function::add) return term_of(plus(*a, *b));
  if (function == Function::subtract) return term_of(plus(*a, *b, -1));
  if (function == Function::multiply && b->addends.empty()) return term_of(plus({}, *a, b->offset));
  if (function == Function::multiply && a->addends.empty()) return term_of(plus({}, *b, a->offset));
  if (function == Function::less && bounds(*a).end <= bounds(*b).begin) return literal(std::int64_t{1});
  if (function == Function::less && bounds(*a).begin >= bounds(*b).end - 1) return literal(std::int64_t{0});
  return std::nullopt;
}

int TermWriter::apply(Function function, const std::vector<int>& operands) {
  if (function == Function::select)
    if (const auto* known = terms_[operands[0]].as<term::Literal>())
      return operands[identical(known->value, std::int64_t{0}) ? 2 : 1];
  // Attention scales its keys by one, which would otherwise keep them from being copied as they lie.
  if (function == Function::multiply)
    for (const int side : {0, 1})
      if (const auto* known = terms_[operands[side]].as<term::Literal>();
          known && identical(known->value, 1.F))
        return operands[1 - side];
  if (const std::optional<int> index = apply_to_indices(function, operands)) return *index;
  return add(
      term::Apply{function, {operands[0], operands[std::min(1, count_of(operands) - 1)], operands.back()}},
      terms_[operands.back()].is_float && domain_of(function) != Domain::comparison);
}

}  // namespace onekernel::tensor
