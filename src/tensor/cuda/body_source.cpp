#include "tensor/cuda/body_source.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <limits>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::tensor {
namespace {

// Indices up to here are computed in 32 bits. A thread may step past the end of a loop by a little.
constexpr std::int64_t kNarrow = std::numeric_limits<int>::max() - (1 << 16);
// What one thread has in flight, and the terms that its unrolled code may have.
constexpr int kMostReads = 64;
constexpr int kMostTerms = 256;

constexpr std::string_view kArguments =
    "Task& task, Point<Index> at, const Reads& reads, const Stats& stats, float product";

class BodyWriter {
 public:
  BodyWriter(const Body& body, const Method& method, const GpuSettings& settings)
      : body_(body), method_(method), settings_(settings) {
    for (const Term& term : body.terms) {
      const std::vector<int> inputs = inputs_of(term.operation);
      late_.push_back(term.as<term::Stat>() || term.as<term::Product>() ||
                      std::ranges::any_of(inputs, [&](int input) { return late_[input]; }));
      narrow_.push_back(is_narrow(term));
      expressions_.push_back(std::visit(
          [&](const auto& operation) { return spell(operation, narrow_.back()); }, term.operation));
    }
  }

  BodySource write() && {
    const bool narrow = std::ranges::max(body_.extents) <= kNarrow;
    line("using Index = {};", narrow ? "int" : "Integer");
    line("using Output = {};", type_name(body_.output));
    if (method_.path != Path::map || !body_.stats.empty()) add_number("depth", extent(Loop::depth), narrow);
    if (method_.path != Path::scatter) add_number("team_bits", method_.team_bits);
    if (method_.path == Path::map || method_.path == Path::tiled)
      add_number("team_shift", method_.team_shift);
    add_stats();
    if (body_.kind == Kind::matmul) add_matmul();
    if (method_.path == Path::scatter) {
      const std::string_view type = value_type(body_.value);
      line("static {0} update(const Output& old, {0} value) {{ return {1}; }}", type,
           body_.combine ? fmt::format("scalar::{}(old.value(), value)", name_of(*body_.combine)) : "value");
    }
    line("struct Result {{");
    add_formula({body_.value, body_.address}, results_at_once());
    add_function(fmt::format("{} address({})", type_of(body_.address), kArguments), body_.address, true);
    line("}};");
    constexpr std::array kRunners = {"map", "scatter", "skinny", "tiled"};
    line("__forceinline__ static void run(Task& task) {{ run_{}<Self>(task); }}",
         kRunners.at(static_cast<std::size_t>(method_.path)));
    return std::move(source_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    const std::string text = fmt::format(format, std::forward<Args>(args)...);
    if (text.starts_with('}')) --indent_;
    source_.members.append(static_cast<std::size_t>(indent_) * 2, ' ').append(text) += '\n';
    if (text.ends_with('{')) ++indent_;
  }

  [[nodiscard]] std::int64_t extent(Loop loop) const { return body_.extents[loop]; }

  // ---- Numbers ----

  std::string placeholder(BodySource::Number number) {
    source_.numbers.push_back(std::move(number));
    return fmt::format("@{}@", source_.numbers.size() - 1);
  }

  std::string number(std::int64_t value, bool narrow) {
    return placeholder({narrow ? "int" : "Integer", narrow ? std::to_string(value) : literal_text(value),
                        static_cast<device::Word>(value)});
  }

  void add_number(std::string_view name, std::int64_t value, bool narrow = true) {
    line("static {} {}(const Task& task) {{ return {}; }}", narrow ? "int" : "Integer", name,
         number(value, narrow));
  }

  // ---- Terms ----

  [[nodiscard]] std::int64_t magnitude(int term) const {
    const Interval bounds = body_.terms[term].bounds.value_or(Interval{0, kNarrow + 1});
    return std::max<std::int64_t>({std::abs(bounds.begin), std::abs(bounds.end), 1});
  }

  // Whether it is an index that 32 bits hold, along with all its numbers and partial results.
  [[nodiscard]] bool is_narrow(const Term& term) const {
    if (!term.bounds) return false;
    const auto real = [](std::int64_t whole) { return std::abs(static_cast<double>(whole)); };
    double most = std::max(real(term.bounds->begin), real(term.bounds->end));
    if (const auto* sum = term.as<term::Sum>()) {
      most = real(sum->offset);
      for (const auto [addend, factor] : sum->addends) most += real(factor) * real(magnitude(addend));
    } else if (const auto* digit = term.as<term::Digit>()) {
      most = real(std::max({magnitude(digit->of), digit->divisor, digit->modulus}));
    } else if (const auto* clamp = term.as<term::Clamp>()) {
      most = real(std::max(magnitude(clamp->of), clamp->size));
    }
    return most <= kNarrow;
  }

  [[nodiscard]] std::string_view value_type(int term) const {
    return body_.terms[term].is_float ? "float" : "Integer";
  }
  [[nodiscard]] std::string_view type_of(int term) const { return narrow_[term] ? "int" : value_type(term); }

  [[nodiscard]] std::string as_index(int term, bool narrow) const {
    if (narrow_[term] == narrow) return fmt::format("t{}", term);
    return fmt::format("{}(t{})", narrow ? "int" : "Integer", term);
  }
  [[nodiscard]] std::string as_value(int term) const { return as_index(term, false); }

  static std::string spell(const term::Counter& counter, bool /*narrow*/) {
    constexpr std::array kNames = {"at.batch", "at.row", "at.column", "at.depth"};
    return kNames.at(static_cast<std::size_t>(counter.loop));
  }
  // Here and below, a number that has no effect is left out even if sizes vary: it seldom changes with them.
  std::string spell(const term::Sum& sum, bool narrow) {
    std::string text = sum.offset != 0 || sum.addends.empty() ? number(sum.offset, narrow) : "";
    for (const auto [term, factor] : sum.addends)
      text += (text.empty() ? "" : " + ") + as_index(term, narrow) +
              (factor == 1 ? "" : " * " + number(factor, narrow));
    return text;
  }
  std::string spell(const term::Digit& digit, bool narrow) {
    std::string text = as_index(digit.of, narrow);
    if (digit.divisor != 1) text = fmt::format("quotient({}, {})", text, number(digit.divisor, narrow));
    if (digit.modulus != 0) text = fmt::format("modulo({}, {})", text, number(digit.modulus, narrow));
    return text;
  }
  std::string spell(const term::Clamp& clamp, bool narrow) {
    return fmt::format("clamped({}, {})", as_index(clamp.of, narrow), number(clamp.size, narrow));
  }
  std::string spell(const term::Checked& checked, bool narrow) {
    return fmt::format("task.checked({}, {})", as_value(checked.of), number(checked.size, narrow));
  }
  std::string spell(const term::Literal& literal, bool /*narrow*/) {
    const float* real = std::get_if<float>(&literal.value);
    if (!real) return number(std::get<std::int64_t>(literal.value), false);
    return placeholder({"float", literal_text(*real), std::bit_cast<std::uint32_t>(*real)});
  }
  [[nodiscard]] std::string spell(const term::Read& read, bool /*narrow*/) const {
    return fmt::format("task.tensor<const {}>({})[t{}]", type_name(body_.operands[read.operand]),
                       read.operand + 1, read.index);
  }
  [[nodiscard]] std::string spell(const term::Apply& apply, bool /*narrow*/) const {
    if (apply.function == Function::divide && body_.terms[apply.operands[0]].is_float)
      return fmt::format("divided(t{}, t{})", apply.operands[0], apply.operands[1]);
    std::string text = fmt::format("scalar::{}(", name_of(apply.function));
    for (int i = 0; i < arity(apply.function); ++i)
      text += (i == 0 ? "" : ", ") + as_value(apply.operands.at(i));
    return text + ")";
  }
  [[nodiscard]] std::string spell(const term::Convert& convert, bool /*narrow*/) const {
    return fmt::format("{}::nearest({}).value()", type_name(convert.to), as_value(convert.of));
  }
  static std::string spell(const term::Stat& stat, bool /*narrow*/) {
    return fmt::format("stats.s{}", stat.stat);
  }
  static std::string spell(const term::Product& /*product*/, bool /*narrow*/) { return "product"; }

  // ---- Formulas ----

  [[nodiscard]] bool is_fetched(int term) const { return body_.terms[term].as<term::Read>() && !late_[term]; }

  // As terms_under, but what fetch() has read is a leaf.
  [[nodiscard]] std::vector<int> terms_after_fetch(const std::vector<int>& roots) const {
    return terms_under(body_.terms, roots, [&](int term) { return is_fetched(term); });
  }

  void add_term(int term, bool after_fetch) {
    const std::string read =
        after_fetch && is_fetched(term) ? fmt::format("reads.t{}", term) : expressions_[term];
    line("const {} t{} = {}{};", type_of(term), term, read,
         body_.terms[term].as<term::Read>() ? ".value()" : "");
  }

  void add_function(const std::string& signature, int root, bool after_fetch) {
    line("__forceinline__ static {} {{", signature);
    for (const int term : after_fetch ? terms_after_fetch({root}) : terms_under(body_.terms, {root}))
      add_term(term, after_fetch);
    line("return t{};", root);
    line("}}");
  }

  // The members of a formula whose value is the first root.
  void add_formula(const std::vector<int>& roots, int at_once) {
    std::vector<int> reads = terms_after_fetch(roots);
    std::erase_if(reads, [&](int term) { return !is_fetched(term); });
    const int fitting = std::min(kMostReads / std::max(count_of(reads), 1),
                                 kMostTerms / count_of(terms_under(body_.terms, roots)));
    line("static constexpr int kAtOnce = {};", std::bit_floor<unsigned>(std::clamp(fitting, 1, at_once)));
    std::string members;
    std::string values;
    std::vector<int> indices;
    for (const int term : reads) {
      const auto& read = std::get<term::Read>(body_.terms[term].operation);
      members += fmt::format("{} t{}; ", type_name(body_.operands[read.operand]), term);
      values += (values.empty() ? "" : ", ") + expressions_[term];
      indices.push_back(read.index);
    }
    line("struct Reads {{ {}}};", members);
    line("__forceinline__ static Reads fetch(Task& task, Point<Index> at) {{");
    for (const int term : terms_under(body_.terms, indices)) add_term(term, false);
    line("return {{{}}};", values);
    line("}}");
    add_function(fmt::format("{} value({})", value_type(roots[0]), kArguments), roots[0], true);
  }

  // No more than a thread has, if that is known.
  [[nodiscard]] int at_once(std::int64_t count, int team_bits, int most) const {
    if (settings_.sizes_vary) return most;
    return static_cast<int>(
        std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(((count - 1) >> team_bits) + 1, most)));
  }

  [[nodiscard]] int results_at_once() const {
    if (method_.path == Path::map) return at_once(method_.most_columns, method_.team_bits, kResultsAtOnce);
    return method_.path == Path::scatter ? at_once(extent(Loop::depth), 0, kResultsAtOnce) : kResultsAtOnce;
  }

  void add_stats() {
    std::string members;
    for (int i = 0; i < count_of(body_.stats); ++i)
      members += fmt::format("{} s{}; ", value_type(body_.stats[i].term), i);
    line("struct Stats {{ {}}};", members);
    for (int i = 0; i < count_of(body_.stats); ++i) {
      const auto [reduction, term] = body_.stats[i];
      line("struct Stat{} {{", i);
      line("static {} identity() {{ return {}; }}", value_type(term),
           literal_text(identity(reduction, body_.terms[term].is_float)));
      line("static {0} combine({0} a, {0} b) {{ return scalar::{1}(a, b); }}", value_type(term),
           name_of(reduction));
      add_formula({term}, at_once(extent(Loop::depth), method_.team_bits, kMostAtOnce));
      line("}};");
    }
    line(
        "__forceinline__ static void take_stats(Task& task, const Team& team, Point<Index> at, Stats& stats) "
        "{{");
    for (int i = 0; i < count_of(body_.stats); ++i)
      line("stats.s{0} = reduce<Self, Stat{0}>(task, team, at, stats);", i);
    line("}}");
  }

  void add_factor(std::string_view name, int term, const Factor& factor, int most_at_once) {
    line("struct {} {{", name);
    line("using Stored = {};", type_name(factor.stored));
    line("static constexpr bool kAlongDepth = {}, kInPlace = {};", factor.along_depth,
         factor.pitch.has_value());
    if (factor.pitch) {
      const auto& read = std::get<term::Read>(body_.terms[term].operation);
      line("__forceinline__ static InPlace<Stored> lines(Task& task, Point<Index> at) {{");
      for (const int input : terms_under(body_.terms, {read.index})) add_term(input, false);
      line("return {{task.word<Word>({}) + t{} * sizeof(Stored), {}}};", read.operand + 1, read.index,
           number(*factor.pitch * size_of(factor.stored), false));
      line("}}");
    } else {
      add_formula({term}, most_at_once);
    }
    line("}};");
  }

  void add_matmul() {
    const bool skinny = method_.path == Path::skinny;
    // A skinny matmul waits for each round of its left operand, so a long one gets longer rounds.
    const int most = settings_.sizes_vary ? kMostAtOnce : 2 * kMostAtOnce;
    add_number("rows", extent(Loop::row));
    add_factor("Left", body_.left, method_.left,
               skinny ? at_once(extent(Loop::depth), method_.team_bits, most) : kMostAtOnce);
    add_factor("Right", body_.right, method_.right, kMostAtOnce);
    if (!skinny) return line("static constexpr bool kHasStats = {};", !body_.stats.empty());
    if (body_.factors == Element::float32) {
      line("using Strip = StripOfFloats<{}>;", extent(Loop::row) == 1 ? 1 : 4);
    } else {
      line("using Strip = StripOfMmas<{}>;", type_name(body_.factors));
    }
    line("static constexpr int kSlots = {};", method_.slots);
    line("static constexpr bool kHoldsRight = {};", method_.holds_right);
    add_number("rows_at_once", method_.rows_at_once);
    add_number("part_bits", method_.part_bits);
    add_number("panel_columns", method_.panel_columns);
    add_number("stats_at", method_.stats_at);
    add_number("sums_at", method_.sums_at);
    add_number("left_at", method_.left_at);
    add_number("left_pitch", method_.left_pitch);
  }

  const Body& body_;
  const Method& method_;
  const GpuSettings& settings_;
  // For each term: whether it depends on a stat or the product, whether it is an `int`, and its text.
  std::vector<bool> late_;
  std::vector<bool> narrow_;
  std::vector<std::string> expressions_;
  BodySource source_;
  int indent_ = 1;
};

}  // namespace

std::string type_name(Element element) {
  std::string name(name_of(element));
  name[0] = static_cast<char>(std::toupper(name[0]));
  return name;
}

std::string literal_text(Number number) {
  if (const float* real = std::get_if<float>(&number))
    return fmt::format("__uint_as_float({:#x}U) /* {} */", std::bit_cast<std::uint32_t>(*real), *real);
  const std::int64_t whole = std::get<std::int64_t>(number);
  if (whole == std::numeric_limits<std::int64_t>::min()) return fmt::format("({}LL - 1)", whole + 1);
  return fmt::format("{}LL", whole);
}

BodySource write_body(const Body& body, const Method& method, const GpuSettings& settings) {
  return BodyWriter(body, method, settings).write();
}

}  // namespace onekernel::tensor
