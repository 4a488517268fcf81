#include "ops/attention/attention.h"

#include <bit>

#include "base/check.h"

namespace onekernel::ops {

std::string Attention::device_type() const {
  // C++17 takes no float as a template argument, so the scale travels as its bits.
  const auto bits = [](float number) { return fmt::format("{:#x}u", std::bit_cast<std::uint32_t>(number)); };
  return fmt::format("Attention<{}, {}, {}, {}, {}{}>", heads, kv_heads, head_size, bits(scale), window,
                     has_sinks       ? ", " + bits(soft_cap) + ", true"
                     : soft_cap == 0 ? ""
                                     : ", " + bits(soft_cap));
}

}  // namespace onekernel::ops
