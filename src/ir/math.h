// What each elementwise function is called and what it computes.
#pragma once

#include <cmath>
#include <string_view>

#include "onekernel/graph.h"

namespace onekernel {

constexpr std::size_t kMathFunctions = static_cast<std::size_t>(Math::log) + 1;

// Also the name of the device function, in device/math.cuh.
std::string_view name_of(Math math);
std::string_view name_of(Reduction reduction);
std::string_view name_of(TokenField field);

// Functions of one operand ignore `b`. `maximum` and `minimum` keep a NaN.
inline float compute(Math math, float a, float b) {
  switch (math) {
    case Math::negate:
      return -a;
    case Math::exp:
      return std::exp(a);
    case Math::sqrt:
      return std::sqrt(a);
    case Math::rsqrt:
      return 1 / std::sqrt(a);
    case Math::sin:
      return std::sin(a);
    case Math::cos:
      return std::cos(a);
    case Math::tanh:
      return std::tanh(a);
    case Math::erf:
      return std::erf(a);
    case Math::sigmoid:
      return 1 / (1 + std::exp(-a));
    case Math::add:
      return a + b;
    case Math::subtract:
      return a - b;
    case Math::multiply:
      return a * b;
    case Math::divide:
      return a / b;
    case Math::maximum:
      return a > b || std::isnan(a) ? a : b;
    case Math::minimum:
      return a < b || std::isnan(a) ? a : b;
    case Math::less:
      return a < b ? 1 : 0;
    case Math::equal:
      return a == b ? 1 : 0;
    case Math::keep:
      return b != 0 ? a : 0;
    case Math::log:
      return std::log(a);
  }
  return NAN;
}

}  // namespace onekernel
