#include "tensor/ir/function.h"

#include <algorithm>
#include <array>
#include <limits>

namespace onekernel::tensor {
namespace {

struct Entry {
  std::string_view name;
  int operands;
  Domain domain;
};

const Entry& entry(Function function) {
#define ONEKERNEL_ENTRY(name, operands, domain) Entry{#name, operands, Domain::domain},
  static constexpr std::array kEntries = {ONEKERNEL_FUNCTIONS(ONEKERNEL_ENTRY)};
#undef ONEKERNEL_ENTRY
  return kEntries.at(static_cast<std::size_t>(function));
}

}  // namespace

std::string_view name_of(Function function) { return entry(function).name; }
int arity(Function function) { return entry(function).operands; }
Domain domain_of(Function function) { return entry(function).domain; }

bool is_long_function(Function function) {
  using enum Function;
  constexpr std::array kLong = {log,  log2, log10, log1p, erf,  erfc,  sin,   cos,   tan,   asin,
                                acos, atan, sinh,  cosh,  tanh, asinh, acosh, atanh, atan2, power};
  return std::ranges::find(kLong, function) != kLong.end();
}

bool is_reduction(Function function) {
  return function == Function::add || function == Function::multiply || function == Function::maximum ||
         function == Function::minimum;
}

Number identity(Function reduction, bool of_floats) {
  using Integers = std::numeric_limits<std::int64_t>;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (reduction == Function::maximum) return of_floats ? Number(-kInfinity) : Integers::min();
  if (reduction == Function::minimum) return of_floats ? Number(kInfinity) : Integers::max();
  return converted(std::int64_t{reduction == Function::add ? 0 : 1},
                   of_floats ? Element::float32 : Element::int64);
}

}  // namespace onekernel::tensor
