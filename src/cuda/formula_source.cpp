#include "cuda/formula_source.h"

#include <bit>
#include <cmath>

#include "base/check.h"
#include "base/util.h"
#include "ir/math.h"

namespace onekernel::cuda {
namespace {

// The most columns that a thread takes at once.
constexpr int kLongestRun = 8;

// How many neighbouring columns, from a multiple of that many, can be one aligned load. It is 0 if they all
// read the same number.
int run_of(const term::Read& read, const Signature& operand, std::int64_t columns) {
  const IndexMap& index = read.index;
  bool repeats = columns % kLongestRun == 0;
  for (std::int64_t column = 0; column < columns && repeats; ++column)
    repeats = index(column) == index(column - column % kLongestRun);
  if (repeats) return 0;
  int run = kLongestRun;
  // Carried rows have no padding between them.
  while (columns % run != 0 || (read.row == TokenField::carry && operand.columns % run != 0)) run /= 2;
  std::int64_t previous = 0;
  for (std::int64_t column = 0; column < columns && run > 1 && !index.chain.empty(); ++column) {
    const std::int64_t at = index(column);
    while (at % run != column % run || (column % run != 0 && at != previous + 1)) run /= 2;
    previous = at;
  }
  return run;
}

// Statements that leave the mapped column in `variable`. As one expression it would double with each link.
std::string reindex(const IndexMap& index, const std::string& variable) {
  std::string text;
  for (const Reindex& link : index.chain)
    text += fmt::format("{} = {}; ", variable, to_string(IndexMap{{link}}, variable));
  return text;
}

std::string address_of(const term::Read& read, const Signature& operand) {
  if (read.row == TokenField::carry)
    return fmt::format("control().step.carry[token] * {}LL + c", operand.columns);
  if (read.row == TokenField::expert)
    return fmt::format("packed_index(operands.expert, c, {})", operand.columns);
  if (read.row)
    return fmt::format("packed_index(control().step.{}[token], c, {})", name_of(*read.row), operand.columns);
  return operand.role == Role::activation
             ? fmt::format("activation_index(kRows, token, c, {})", operand.columns)
             : "c";
}

std::string_view access_of(const BoundOperand& operand) {
  if (operand.signature.role == Role::vector || operand.signature.role == Role::matrix) return "constant";
  return !operand.polled ? "counted" : operand.signature.ranks > 1 ? "sent" : "polled";
}

std::string expression(const Term& term, int index) {
  return std::visit(
      Match{[](const term::Literal& t) {
              return std::isfinite(t.value)
                         ? fmt::format("{:.8e}F", t.value)
                         : fmt::format("__uint_as_float({:#x}U)", std::bit_cast<unsigned>(t.value));
            },
            [](const term::Field& t) {
              return t.field == TokenField::given ? "given_of(token)"
                                                  : fmt::format("control().step.{}[token]", name_of(t.field));
            },
            [&](const term::Read&) { return fmt::format("read{}[lane]", index); },
            [](const term::Stat& t) { return fmt::format("stats[{}]", t.stat); },
            [](const term::Result& t) { return fmt::format("results[{}]", t.arm); },
            [](const term::Apply& t) {
              return arity(t.math) == 1 ? fmt::format("math::{}(t{})", name_of(t.math), t.a)
                                        : fmt::format("math::{}(t{}, t{})", name_of(t.math), t.a, t.b);
            },
            [](const term::Choose& t) {
              return fmt::format("[](unsigned c) {{ {}return c < {}; }}(column) ? t{} : t{}",
                                 reindex(t.index, "c"), t.bound, t.below, t.otherwise);
            }},
      term);
}

// The terms that `root` needs, and its return.
std::string evaluation(const Formula& formula, int root, std::string_view indent) {
  const std::vector<bool> used = terms_under(formula, root);
  std::string text;
  for (int i = 0; i <= root; ++i)
    if (used[i]) text += fmt::format("{}const float t{} = {};\n", indent, i, expression(formula.terms[i], i));
  return text + fmt::format("{}return t{};\n", indent, root);
}

}  // namespace

std::string_view device_name(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return "Bfloat16";
    case DType::float16:
      return "Float16";
    case DType::float32:
      return "Float32";
    case DType::int32:
      break;
  }
  return "Int32";
}

std::string formula_source(std::string_view name, const Formula& formula,
                           const std::vector<BoundOperand>& operands) {
  std::string members;
  std::string missing;
  std::string visits;
  for (int i = 0; i < count_of(formula.terms); ++i) {
    const auto* read = std::get_if<term::Read>(&formula.terms[i]);
    if (!read) continue;
    const BoundOperand& operand = operands[read->operand];
    members += fmt::format("    Fetched<{}, N, kColumns, {}, Access::{}> read{};\n",
                           device_name(operand.signature.dtype),
                           run_of(*read, operand.signature, formula.columns), access_of(operand), i);
    if (operand.polled) missing += fmt::format(" | read{}.missing()", i);
    visits += fmt::format("      use(read{}, [&](unsigned c) {{ {}return operands.operand{} + {}; }});\n", i,
                          reindex(read->index, "c"), read->operand, address_of(*read, operand.signature));
  }
  std::string reductions;
  std::string stats;
  for (int i = 0; i < count_of(formula.stats); ++i) {
    reductions += fmt::format("stat == {} ? Reduction::{} : ", i, name_of(formula.stats[i].reduction));
    stats += fmt::format("      if (root == {}) {{\n{}      }}\n", i,
                         evaluation(formula, formula.stats[i].term, "        "));
  }
  return fmt::format(R"(
  template <int N>
  struct {name} {{
    static constexpr int kColumns = {columns}, kStats = {stat_count}, kEarlyStats = {early};
    static constexpr bool kPolls = {polls};
{members}
    __device__ static Reduction reduction(int stat) {{ return {reductions}Reduction::sum; }}
    __device__ bool missing() const {{ return false{missing}; }}
    template <class Use>
    __device__ void visit(const Operands& operands, int token, Use use) {{
{visits}    }}
    __device__ float evaluate(int root, int lane, int token, unsigned column, const float* stats, const float* results) const {{
{stats}{value}    }}
  }};
)",
                     fmt::arg("name", name), fmt::arg("columns", formula.columns),
                     fmt::arg("stat_count", formula.stats.size()), fmt::arg("early", early_stats(formula)),
                     fmt::arg("polls", !missing.empty()), fmt::arg("members", members),
                     fmt::arg("reductions", reductions), fmt::arg("missing", missing),
                     fmt::arg("visits", visits), fmt::arg("stats", stats),
                     fmt::arg("value", evaluation(formula, formula.value, "      ")));
}

}  // namespace onekernel::cuda
