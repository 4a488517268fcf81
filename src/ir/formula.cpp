#include "ir/formula.h"

#include "base/check.h"
#include "base/util.h"
#include "ir/math.h"

namespace onekernel {
namespace {

std::string spell(const Term& term) {
  return std::visit(
      Match{[](const term::Literal& t) { return fmt::format("{}", t.value); },
            [](const term::Field& t) { return std::string(name_of(t.field)); },
            [](const term::Read& t) {
              return fmt::format("operand{}{}[{}]", t.operand,
                                 t.row ? fmt::format("[{}]", name_of(*t.row)) : "", to_string(t.index, "c"));
            },
            [](const term::Stat& t) { return fmt::format("stat{}", t.stat); },
            [](const term::Result& t) { return fmt::format("result{}", t.arm); },
            [](const term::Apply& t) {
              return arity(t.math) == 1 ? fmt::format("{}(t{})", name_of(t.math), t.a)
                                        : fmt::format("{}(t{}, t{})", name_of(t.math), t.a, t.b);
            },
            [](const term::Choose& t) {
              return fmt::format("{} < {} ? t{} : t{}", to_string(t.index, "c"), t.bound, t.below,
                                 t.otherwise);
            }},
      term);
}

}  // namespace

std::vector<bool> terms_under(const Formula& formula, int root) {
  std::vector<bool> used(formula.terms.size());
  used[root] = true;
  for (int i = root; i >= 0; --i) {
    if (!used[i]) continue;
    if (const auto* apply = std::get_if<term::Apply>(&formula.terms[i]))
      used[apply->a] = used[apply->b] = true;
    if (const auto* choose = std::get_if<term::Choose>(&formula.terms[i]))
      used[choose->below] = used[choose->otherwise] = true;
  }
  return used;
}

int early_stats(const Formula& formula) {
  int early = 0;
  const auto note = [&](int root) {
    const std::vector<bool> used = terms_under(formula, root);
    for (int i = 0; i <= root; ++i)
      if (const auto* stat = std::get_if<term::Stat>(&formula.terms[i]); stat && used[i])
        early = std::max(early, stat->stat + 1);
  };
  note(formula.value);
  for (const Stat& stat : formula.stats) note(stat.term);
  return early;
}

std::string to_string(const Formula& formula) {
  std::string text;
  for (int i = 0; i < count_of(formula.terms); ++i)
    text += fmt::format("t{} = {}; ", i, spell(formula.terms[i]));
  for (int i = 0; i < count_of(formula.stats); ++i)
    text += fmt::format("stat{} = {}(t{}) over {}; ", i, name_of(formula.stats[i].reduction),
                        formula.stats[i].term, formula.span);
  return text + fmt::format("t{} for c < {}", formula.value, formula.columns);
}

}  // namespace onekernel
