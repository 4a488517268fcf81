#include "ir/math.h"

#include <array>

namespace onekernel {

std::string_view name_of(Math math) {
  constexpr std::array kNames = {"negate",  "exp",     "sqrt",  "rsqrt",    "sin",      "cos",    "tanh",
                                 "erf",     "sigmoid", "add",   "subtract", "multiply", "divide", "maximum",
                                 "minimum", "less",    "equal", "keep",     "log"};
  static_assert(kNames.size() == kMathFunctions);
  return kNames.at(static_cast<std::size_t>(math));
}

std::string_view name_of(Reduction reduction) { return reduction == Reduction::sum ? "sum" : "max"; }

std::string_view name_of(TokenField field) {
  constexpr std::array kNames = {"id", "position", "carry", "given", "expert"};
  return kNames.at(static_cast<std::size_t>(field));
}

}  // namespace onekernel
