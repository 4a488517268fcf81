#ifdef __x86_64__

#include <immintrin.h>

#define ONEKERNEL_TARGET [[gnu::target("avx2,fma,f16c")]]
#include "ops/cpu/loops.h"

namespace onekernel::cpu {
namespace {

struct Avx2 {
  using Floats [[gnu::vector_size(32)]] = float;
  using Words [[gnu::vector_size(32)]] = std::uint32_t;
  static constexpr int kSums = 12;
  static constexpr int kTokens = 3;
  static constexpr bool kPrefetchesStreams = false;

  template <DType Stored>
  ONEKERNEL_TARGET static Floats widen(const std::byte* from) {
    if constexpr (Stored == DType::float32) {
      return _mm256_loadu_ps(reinterpret_cast<const float*>(from));
    } else {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      if constexpr (Stored == DType::float16) return _mm256_cvtph_ps(halves);
      // The broadcast is part of the load, so this is one instruction where extending and shifting are two.
      const __m256i spread = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706,  //
                                               -1, 0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
      return _mm256_castsi256_ps(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), spread));
    }
  }

  ONEKERNEL_TARGET static Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
  }
};

}  // namespace

Kernels avx2_kernels(DType dtype) { return make_kernels<Avx2>(dtype); }

}  // namespace onekernel::cpu

#endif
