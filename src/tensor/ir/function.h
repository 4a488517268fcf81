// The elementwise functions and the reductions. tensor/ir/scalar.h says what each computes.
#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/ir/element.h"

// Each is X(name, operands, domain).
// clang-format off
#define ONEKERNEL_FUNCTIONS(X)                                                                               \
  X(exp, 1, floats) X(exp2, 1, floats) X(expm1, 1, floats)                                                   \
  X(log, 1, floats) X(log2, 1, floats) X(log10, 1, floats) X(log1p, 1, floats)                               \
  X(sqrt, 1, floats) X(rsqrt, 1, floats) X(erf, 1, floats) X(erfc, 1, floats) X(sigmoid, 1, floats)          \
  X(sin, 1, floats) X(cos, 1, floats) X(tan, 1, floats) X(asin, 1, floats) X(acos, 1, floats)                \
  X(atan, 1, floats) X(sinh, 1, floats) X(cosh, 1, floats) X(tanh, 1, floats)                                \
  X(asinh, 1, floats) X(acosh, 1, floats) X(atanh, 1, floats)                                                \
  X(floor, 1, floats) X(ceil, 1, floats) X(round, 1, floats) X(trunc, 1, floats)                             \
  X(atan2, 2, floats) X(copysign, 2, floats)                                                                 \
  X(negate, 1, all) X(abs, 1, all)                                                                           \
  X(add, 2, all) X(subtract, 2, all) X(multiply, 2, all) X(divide, 2, all) X(remainder, 2, all)              \
  X(power, 2, all) X(maximum, 2, all) X(minimum, 2, all)                                                     \
  X(equal, 2, comparison) X(not_equal, 2, comparison) X(less, 2, comparison) X(less_equal, 2, comparison)    \
  X(bit_and, 2, integers) X(bit_or, 2, integers) X(bit_xor, 2, integers)                                     \
  X(shift_left, 2, integers) X(shift_right, 2, integers)                                                     \
  X(select, 3, all)
// clang-format on

namespace onekernel::tensor {

enum class Function : std::uint8_t {
#define ONEKERNEL_ENUMERATOR(name, operands, domain) name,
  ONEKERNEL_FUNCTIONS(ONEKERNEL_ENUMERATOR)
#undef ONEKERNEL_ENUMERATOR
};
constexpr int kFunctions = static_cast<int>(Function::select) + 1;

// What a function takes. A comparison takes all, and gives booleans. Booleans count as integers.
enum class Domain : std::uint8_t { floats, integers, all, comparison };

std::string_view name_of(Function function);
int arity(Function function);
Domain domain_of(Function function);
// Whether it takes tens of instructions, as a series does.
bool is_long_function(Function function);

// A reduction is named by the function that combines two values: add, multiply, maximum or minimum.
bool is_reduction(Function function);
// What it gives for no values.
Number identity(Function reduction, bool of_floats);

}  // namespace onekernel::tensor
