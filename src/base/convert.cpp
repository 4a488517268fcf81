#include "base/convert.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>

namespace onekernel {
namespace {

constexpr std::uint16_t kNan16 = 0x7FFF;  // a NaN in both 16-bit formats

struct Bfloat16 {
  using Stored = std::uint16_t;
  static float widen(Stored bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
  static Stored narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    return std::isnan(value) ? kNan16 : static_cast<Stored>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
};

struct Float16 {
  using Stored = std::uint16_t;
  static float widen(Stored bits) {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t rest = bits & 0x7FFFU;
    if (rest >= 0x7C00) return std::bit_cast<float>(sign | 0x7F800000U | rest << 13);
    const float magnitude = rest < 0x400 ? static_cast<float>(rest) * 0x1p-24F
                                         : std::bit_cast<float>((rest << 13) + (112U << 23));
    return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(magnitude));
  }
  static Stored narrow(float value) {
    if (std::isnan(value)) return kNan16;
    const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000U;
    const float magnitude = std::fabs(value);
    if (magnitude >= 65520.0F) return static_cast<Stored>(sign | 0x7C00U);
    // A float near one half has the spacing of the denormals, so the addition does the rounding.
    if (magnitude < 0x1p-14F)
      return static_cast<Stored>(sign | (std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7FFU));
    const std::uint32_t bits = std::bit_cast<std::uint32_t>(magnitude) - (112U << 23);
    return static_cast<Stored>(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
  }
};

template <class T>
struct Native {
  using Stored = T;
  static float widen(T value) { return static_cast<float>(value); }
  static T narrow(float value) { return static_cast<T>(value); }
};

template <class Use>
void with_format(DType dtype, Use use) {
  switch (dtype) {
    case DType::bfloat16:
      return use(Bfloat16{});
    case DType::float16:
      return use(Float16{});
    case DType::float32:
      return use(Native<float>{});
    case DType::int32:
      return use(Native<std::int32_t>{});
  }
}

template <class From, class To>
void convert_all(const std::byte* from, std::byte* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    typename From::Stored in{};
    std::memcpy(&in, from + i * sizeof(in), sizeof(in));
    const typename To::Stored out = To::narrow(From::widen(in));
    std::memcpy(to + i * sizeof(out), &out, sizeof(out));
  }
}

}  // namespace

void convert(const void* from, DType from_dtype, void* to, DType to_dtype, std::int64_t count) {
  if (count == 0) return;
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * size_of(to_dtype));
    return;
  }
  with_format(from_dtype, [&]<class From>(From) {
    with_format(to_dtype, [&]<class To>(To) {
      convert_all<From, To>(static_cast<const std::byte*>(from), static_cast<std::byte*>(to), count);
    });
  });
}

float round_to(DType dtype, float value) {
  with_format(dtype, [&]<class Format>(Format) { value = Format::widen(Format::narrow(value)); });
  return value;
}

}  // namespace onekernel
