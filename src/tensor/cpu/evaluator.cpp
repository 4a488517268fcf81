#include "tensor/cpu/evaluator.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/convert.h"
#include "base/util.h"
#include "tensor/ir/scalar.h"

namespace onekernel::tensor {
namespace {

using Integer = std::int64_t;

// A run ends where an index would stop being linear, if that happens this seldom. Else the indices are
// listed.
constexpr std::int64_t kShortestRun = 16;

template <class Use>
void with_storage(Element element, Use use) {
  switch (element) {
    case Element::boolean:
    case Element::uint8:
      return use(std::uint8_t{}, Integer{});
    case Element::int8:
      return use(std::int8_t{}, Integer{});
    case Element::int16:
      return use(std::int16_t{}, Integer{});
    case Element::int32:
      return use(std::int32_t{}, Integer{});
    case Element::int64:
      return use(Integer{}, Integer{});
    case Element::bfloat16:
    case Element::float16:
      return use(std::uint16_t{}, std::uint16_t{});
    case Element::float32:
      return use(float{}, float{});
  }
}

bool is_half(Element element) { return is_float(element) && size_of(element) == 2; }

template <int Operands, Domain Takes, class T, class Compute>
void apply_to(void* out, const void* first, const T* b, const T* c, int count, Compute compute) {
  if constexpr (Takes != (std::is_same_v<T, float> ? Domain::integers : Domain::floats)) {
    // scalar.h spells int64 as the device does.
    using Scalar = std::conditional_t<std::is_same_v<T, float>, float, scalar::Integer>;
    const auto* a = static_cast<const std::conditional_t<Operands == 3, Integer, T>*>(first);
    auto* results = static_cast<std::conditional_t<Takes == Domain::comparison, Integer, T>*>(out);
    for (int i = 0; i < count; ++i) {
      if constexpr (Operands == 1) results[i] = compute(Scalar{a[i]});
      if constexpr (Operands == 2) results[i] = compute(Scalar{a[i]}, Scalar{b[i]});
      if constexpr (Operands == 3) results[i] = compute(a[i], Scalar{b[i]}, Scalar{c[i]});
    }
  }
}

template <class T>
void apply_function(Function function, void* out, const void* a, const T* b, const T* c, int count) {
  switch (function) {
#define ONEKERNEL_CASE(name, operands, domain)                     \
  case Function::name:                                             \
    return apply_to<operands, Domain::domain>(out, a, b, c, count, \
                                              [](auto... x) { return scalar::name(x...); });
    ONEKERNEL_FUNCTIONS(ONEKERNEL_CASE)
#undef ONEKERNEL_CASE
  }
}

}  // namespace

void load(Element element, const void* tensor, Indices indices, int count, void* values) {
  std::array<std::uint16_t, kRun> halves;  // NOLINT(*-member-init)
  with_storage(element, [&]<class Stored, class Wide>(Stored, Wide) {
    const auto* from = static_cast<const Stored*>(tensor);
    auto* to = static_cast<Wide*>(is_half(element) ? halves.data() : values);
    if (!indices.listed && indices.step == 1) {
      std::copy_n(from + indices.first, count, to);
    } else {
      for (int i = 0; i < count; ++i) to[i] = from[indices[i]];  // NOLINT(bugprone-signed-char-misuse)
    }
  });
  if (is_half(element)) convert(halves.data(), dtype_of(element), values, DType::float32, count);
}

void store(Element element, void* tensor, Indices indices, int count, const void* values) {
  std::array<std::uint16_t, kRun> halves;  // NOLINT(*-member-init)
  if (is_half(element)) convert(values, DType::float32, halves.data(), dtype_of(element), count);
  with_storage(element, [&]<class Stored, class Wide>(Stored, Wide) {
    const auto* from = static_cast<const Wide*>(is_half(element) ? halves.data() : values);
    auto* to = static_cast<Stored*>(tensor);
    if (!indices.listed && indices.step == 1) {
      std::transform(from, from + count, to + indices.first, [](Wide x) { return static_cast<Stored>(x); });
    } else {
      for (int i = 0; i < count; ++i) to[indices[i]] = static_cast<Stored>(from[i]);
    }
  });
}

Evaluator::Evaluator(const Body& body, std::span<const void* const> operands, cpu::Scratch& scratch)
    : stats(body.stats.size()), body_(body), operands_(operands), registers_(body.terms.size()) {
  auto* memory = scratch.take<Integer>(std::int64_t{kRun} * count_of(registers_));
  for (Register& each : registers_) each.data = std::exchange(memory, memory + kRun);
}

template <class T>
const T* Evaluator::spread(int term, int count) {
  Register& source = registers_[term];
  auto* data = static_cast<T*>(source.data);
  if (source.filled >= count) return data;
  if (source.linear) {
    for (int i = 0; i < count; ++i) data[i] = static_cast<T>(source.first + source.step * i);
  } else {
    std::fill_n(data + 1, count - 1, data[0]);
  }
  source.filled = count;
  return data;
}

const void* Evaluator::values(int term) {
  if (body_.terms[term].is_float) return spread<float>(term, run_);
  return spread<Integer>(term, run_);
}

Indices Evaluator::indices(int term) const {
  const Register& source = registers_[term];
  if (source.linear) return {nullptr, source.first, source.step};
  const auto* listed = static_cast<const Integer*>(source.data);
  return source.filled == 1 ? Indices{nullptr, listed[0], 0} : Indices{listed};
}

// What is computed so far holds for any start of the run, so the run can be cut short at any term.
bool Evaluator::end_run_after(std::int64_t steps, std::int64_t period) {
  if (steps < run_ && period < kShortestRun) return false;
  run_ = static_cast<int>(std::min<std::int64_t>(run_, steps));
  return true;
}

void Evaluator::evaluate_sum(const term::Sum& sum, Register& out, int count) {
  out = {out.data, 0, true, sum.offset, 0};
  auto* data = static_cast<Integer*>(out.data);
  for (const auto [term, factor] : sum.addends) {
    const Indices addend = indices(term);
    out.first += addend.first * factor;
    out.step += addend.step * factor;
    if (!addend.listed) continue;
    if (std::exchange(out.linear, false)) std::fill_n(data, count, 0);
    for (int i = 0; i < count; ++i) data[i] += addend.listed[i] * factor;
  }
  if (out.linear) return;
  for (int i = 0; i < count; ++i) data[i] += out.first + out.step * i;
  out.filled = count;
}

void Evaluator::evaluate_digit(const term::Digit& digit, Register& out, int count) {
  const Indices of = indices(digit.of);
  const auto value = [&](Integer x) {
    return digit.modulus == 0 ? x / digit.divisor : x / digit.divisor % digit.modulus;
  };
  if (!of.listed && of.step >= 0) {
    // The digit is the same until the next multiple of the divisor, or else counts up until it wraps.
    const Integer period = digit.divisor == 1 ? digit.modulus : digit.divisor;
    if (of.step == 0 || end_run_after(ceil_div(period - of.first % period, of.step), period / of.step)) {
      out = {out.data, 0, true, value(of.first), digit.divisor == 1 ? of.step : 0};
      return;
    }
  }
  for (int i = 0; i < count; ++i) static_cast<Integer*>(out.data)[i] = value(of[i]);
}

void Evaluator::evaluate_clamp(const term::Clamp& clamp, Register& out, int count) {
  const Indices of = indices(clamp.of);
  const auto inside = [&](Integer x) { return std::clamp<Integer>(x, 0, clamp.size - 1); };
  if (const Integer last = of[count - 1];
      !of.listed && inside(of.first) == of.first && inside(last) == last) {
    out = {out.data, 0, true, of.first, of.step};
    return;
  }
  for (int i = 0; i < count; ++i) static_cast<Integer*>(out.data)[i] = inside(of[i]);
}

void Evaluator::evaluate_checked(const term::Checked& checked, Register& out, int count) {
  const Indices of = indices(checked.of);
  for (int i = 0; i < count; ++i) {
    const bool is_inside = of[i] >= 0 && of[i] < checked.size;
    faulted |= !is_inside;
    static_cast<Integer*>(out.data)[i] = is_inside ? of[i] : 0;
  }
}

void Evaluator::evaluate_apply(const term::Apply& apply, void* out, int count) {
  const auto [a, b, c] = apply.operands;
  const void* first =
      body_.terms[a].is_float ? static_cast<const void*>(spread<float>(a, count)) : spread<Integer>(a, count);
  if (body_.terms[c].is_float)
    return apply_function(apply.function, out, first, spread<float>(b, count), spread<float>(c, count),
                          count);
  apply_function(apply.function, out, first, spread<Integer>(b, count), spread<Integer>(c, count), count);
}

void Evaluator::evaluate_convert(const term::Convert& conversion, void* out, int count) {
  const bool from_float = body_.terms[conversion.of].is_float;
  if (from_float && is_half(conversion.to)) {
    std::array<std::uint16_t, kRun> halves;  // NOLINT(*-member-init)
    convert(spread<float>(conversion.of, count), DType::float32, halves.data(), dtype_of(conversion.to),
            count);
    return convert(halves.data(), dtype_of(conversion.to), out, DType::float32, count);
  }
  const float* floats = from_float ? spread<float>(conversion.of, count) : nullptr;
  const Integer* integers = from_float ? nullptr : spread<Integer>(conversion.of, count);
  for (int i = 0; i < count; ++i)
    std::visit([&]<class T>(T x) { static_cast<T*>(out)[i] = x; },
               converted(floats ? Number(floats[i]) : integers[i], conversion.to));
}

int Evaluator::evaluate(std::span<const int> terms, Loop loop, std::int64_t most) {
  run_ = static_cast<int>(std::min<std::int64_t>(most, kRun));
  for (const int index : terms) {
    const Term& term = body_.terms[index];
    Register& out = registers_[index];
    const int count = term.varies[loop] ? run_ : 1;
    const std::size_t size = term.is_float ? sizeof(float) : sizeof(Integer);
    out = {out.data, count};
    std::visit(
        Match{[&](const term::Counter& t) { out = {out.data, 0, true, at[t.loop], t.loop == loop ? 1 : 0}; },
              [&](const term::Sum& t) { evaluate_sum(t, out, count); },
              [&](const term::Digit& t) { evaluate_digit(t, out, count); },
              [&](const term::Clamp& t) { evaluate_clamp(t, out, count); },
              [&](const term::Checked& t) { evaluate_checked(t, out, count); },
              [&](const term::Literal& t) {
                std::visit([&]<class T>(T x) { *static_cast<T*>(out.data) = x; }, t.value);
              },
              [&](const term::Read& t) {
                const Indices from = indices(t.index);
                if (!from.listed && from.step == 0) out.filled = 1;
                load(body_.operands[t.operand], operands_[t.operand], from, out.filled, out.data);
              },
              [&](const term::Apply& t) { evaluate_apply(t, out.data, count); },
              [&](const term::Convert& t) { evaluate_convert(t, out.data, count); },
              [&](const term::Stat& t) { std::memcpy(out.data, stats[t.stat], count * size); },
              [&](const term::Product&) { std::memcpy(out.data, products, count * size); }},
        term.operation);
  }
  return run_;
}

}  // namespace onekernel::tensor
