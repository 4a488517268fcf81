#include "models/printable.h"

#include <fmt/format.h>

namespace onekernel {
namespace {

constexpr std::size_t kLongest = 300;

// The bytes in the character that starts `text`, or 0 if it is malformed or would disturb a terminal.
std::size_t printable_length(std::string_view text) {
  const unsigned lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || length > text.size()) return 0;
  unsigned code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  const unsigned lowest = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  const bool breaks_or_reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return code >= lowest && code <= 0x10FFFF && !surrogate && !breaks_or_reorders ? length : 0;
}

std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (length > 0)
      result += text.substr(0, length);
    else
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) {
  if (text.size() <= kLongest) return escaped(text);
  return escaped(text.substr(0, kLongest / 2)) + "..." + escaped(text.substr(text.size() - kLongest / 2));
}

}  // namespace onekernel
