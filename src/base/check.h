// Throwing with a formatted message.
#pragma once

#include <fmt/format.h>

#include <utility>

#include "onekernel/error.h"

namespace onekernel {

template <class Kind, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...));
}

// For what the caller gave us.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail<InputError>(format, std::forward<Args>(args)...);
}

// For what onekernel promises itself.
template <class... Args>
void ensure(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail<InternalError>(format, std::forward<Args>(args)...);
}

}  // namespace onekernel
