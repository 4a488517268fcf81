// Vectors of 128 bits, which the compiler maps to whatever the architecture always has.
#include <bit>
#include <cmath>

#include "ops/cpu/loops.h"

namespace onekernel::cpu {
namespace {

struct Portable {
  using Floats [[gnu::vector_size(16)]] = float;
  using Words [[gnu::vector_size(16)]] = std::uint32_t;
  using Halves [[gnu::vector_size(8)]] = std::uint16_t;
  static constexpr int kSums = 8;
  static constexpr int kTokens = 4;
  static constexpr bool kPrefetchesStreams = false;

  template <class Vector>
  static Vector load(const std::byte* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof(vector));
    return vector;
  }

  template <DType Stored>
  static Floats widen(const std::byte* from) {
    if constexpr (Stored == DType::float32) {
      return load<Floats>(from);
    } else {
      const Words bits = __builtin_convertvector(load<Halves>(from), Words);
      return Stored == DType::bfloat16 ? std::bit_cast<Floats>(bits << 16) : from_float16(bits);
    }
  }

  static Floats from_float16(Words bits) {
    const Words shifted = (bits & 0x7FFFU) << 13;
    const Words exponent = bits & 0x7C00U;
    const Words normal = shifted + (112U << 23);
    // A denormal is its fraction after a leading one, less that one. No float32 denormal arises on the way.
    const auto denormal = std::bit_cast<Words>(std::bit_cast<Floats>(shifted + (113U << 23)) - 0x1p-14F);
    const Words magnitude = exponent == 0U ? denormal : exponent == 0x7C00U ? shifted | 0x7F800000U : normal;
    return std::bit_cast<Floats>(magnitude | (bits & 0x8000U) << 16);
  }

  static Floats multiply_add(Floats a, Floats b, Floats c) {
#ifdef FP_FAST_FMAF
    return Floats{std::fma(a[0], b[0], c[0]), std::fma(a[1], b[1], c[1]), std::fma(a[2], b[2], c[2]),
                  std::fma(a[3], b[3], c[3])};
#else
    return a * b + c;
#endif
  }
};

}  // namespace

Kernels portable_kernels(DType dtype) { return make_kernels<Portable>(dtype); }

}  // namespace onekernel::cpu
