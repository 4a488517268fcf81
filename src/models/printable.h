#pragma once

#include <string>
#include <string_view>

namespace onekernel {

// Text from a file or a path, made fit for a one-line message: control characters and bytes that are not
// UTF-8 are escaped, and the middle of a very long text is left out.
std::string printable(std::string_view text);

}  // namespace onekernel
