#pragma once

#include <gtest/gtest.h>

#include <string_view>

namespace onekernel::testing {

// Whether `action` throws a `Kind` whose message is one line that contains `cause`.
template <class Kind, class Action>
::testing::AssertionResult throws(const Action& action, std::string_view cause) {
  try {
    action();
  } catch (const Kind& error) {
    const std::string_view message = error.what();
    if (message.find(cause) != std::string_view::npos && message.find('\n') == std::string_view::npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message is: " << message;
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace onekernel::testing
