#include "ops/attention/attention.h"

#include <bit>

#include "base/check.h"

namespace onekernel::ops {

std::string Attention::device_type() const {
  // C++17 takes no float as a template argument, so the scale travels as its bits.
  return fmt::format("Attention<{}, {}, {}, {:#x}u, {}>", heads, kv_heads, head_size,
                     std::bit_cast<std::uint32_t>(scale), window);
}

}  // namespace onekernel::ops
