#include "tensor/ir/term.h"

#include <algorithm>

#include "base/util.h"

namespace onekernel::tensor {

std::vector<int> inputs_of(const term::Operation& operation) {
  return std::visit(
      []<class T>(const T& t) -> std::vector<int> {
        if constexpr (std::is_same_v<T, term::Sum>) {
          std::vector<int> terms(t.addends.size());
          std::ranges::transform(t.addends, terms.begin(), &term::Addend::term);
          return terms;
        } else if constexpr (std::is_same_v<T, term::Apply>) {
          return {t.operands.begin(), t.operands.begin() + arity(t.function)};
        } else if constexpr (std::is_same_v<T, term::Read>) {
          return {t.index};
        } else if constexpr (requires { t.of; }) {
          return {t.of};
        } else {
          return {};
        }
      },
      operation);
}

std::vector<int> terms_under(const std::vector<Term>& terms, const std::vector<int>& roots,
                             const std::function<bool(int)>& is_leaf) {
  std::vector<bool> used(terms.size());
  for (const int root : roots) used[root] = true;
  std::vector<int> found;
  for (int i = count_of(terms) - 1; i >= 0; --i) {
    if (!used[i]) continue;
    found.push_back(i);
    if (is_leaf && is_leaf(i)) continue;
    for (const int input : inputs_of(terms[i].operation)) used[input] = true;
  }
  std::ranges::reverse(found);
  return found;
}

Interval bounds_of(const term::Operation& index, const std::function<Interval(int)>& of_term,
                   const PerLoop<Interval>& box) {
  return std::visit(Match{[&](const term::Counter& t) { return box[t.loop]; },
                          [&](const term::Sum& t) {
                            Interval sum{t.offset, t.offset + 1};
                            for (const auto [term, factor] : t.addends) {
                              const auto [begin, end] = of_term(term);
                              sum.begin += factor * (factor < 0 ? end - 1 : begin);
                              sum.end += factor * (factor < 0 ? begin : end - 1);
                            }
                            return sum;
                          },
                          [&](const term::Digit& t) -> Interval {
                            const std::int64_t least = of_term(t.of).begin / t.divisor;
                            const std::int64_t most = (of_term(t.of).end - 1) / t.divisor;
                            if (t.modulus == 0) return {least, most + 1};
                            if (least / t.modulus != most / t.modulus) return {0, t.modulus};
                            return {least % t.modulus, most % t.modulus + 1};
                          },
                          [&](const term::Clamp& t) -> Interval {
                            return {std::clamp<std::int64_t>(of_term(t.of).begin, 0, t.size - 1),
                                    std::clamp<std::int64_t>(of_term(t.of).end, 1, t.size)};
                          },
                          [](const term::Checked& t) { return Interval{0, t.size}; },
                          [](const auto&) { return Interval{}; }},
                    index);
}

std::vector<Interval> bounds_within(const std::vector<Term>& terms, const PerLoop<Interval>& box) {
  std::vector<Interval> bounds(terms.size());
  const std::function<Interval(int)> of_term = [&](int term) { return bounds[term]; };
  for (int i = 0; i < count_of(terms); ++i)
    if (terms[i].bounds) bounds[i] = bounds_of(terms[i].operation, of_term, box);
  return bounds;
}

std::optional<std::int64_t> stride_along(const std::vector<Term>& terms, int index, Loop loop) {
  const Term& term = terms[index];
  if (!term.varies[loop]) return 0;
  if (term.as<term::Counter>()) return 1;
  const auto* sum = term.as<term::Sum>();
  if (!sum) return std::nullopt;
  std::int64_t total = 0;
  for (const auto [addend, factor] : sum->addends) {
    const std::optional<std::int64_t> stride = stride_along(terms, addend, loop);
    if (!stride) return std::nullopt;
    total += *stride * factor;
  }
  return total;
}

bool reads_along(const std::vector<Term>& terms, int root, Loop along, Loop across) {
  return std::ranges::any_of(terms_under(terms, {root}), [&](int term) {
    const auto* read = terms[term].as<term::Read>();
    return read && terms[read->index].varies[across] && stride_along(terms, read->index, along) == 1;
  });
}

}  // namespace onekernel::tensor
