#ifdef __x86_64__

#include <immintrin.h>

#define ONEKERNEL_TARGET [[gnu::target("avx512f,avx2,fma,f16c")]]
#include "ops/cpu/loops.h"

namespace onekernel::cpu {
namespace {

struct Avx512 {
  using Floats [[gnu::vector_size(64)]] = float;
  using Words [[gnu::vector_size(64)]] = std::uint32_t;
  static constexpr int kSums = 16;
  static constexpr int kTokens = 4;
  static constexpr bool kPrefetchesStreams = true;

  template <DType Stored>
  ONEKERNEL_TARGET static Floats widen(const std::byte* from) {
    if constexpr (Stored == DType::float32) {
      return _mm512_loadu_ps(from);
    } else {
      // A full mask costs nothing, and GCC 12 warns about its own unmasked forms.
      constexpr __mmask16 kAll = 0xFFFF;
      const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
      if constexpr (Stored == DType::float16) return _mm512_maskz_cvtph_ps(kAll, halves);
      return _mm512_castsi512_ps(
          _mm512_maskz_slli_epi32(kAll, _mm512_maskz_cvtepu16_epi32(kAll, halves), 16));
    }
  }

  ONEKERNEL_TARGET static Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
  }
};

}  // namespace

Kernels avx512_kernels(DType dtype) { return make_kernels<Avx512>(dtype); }

}  // namespace onekernel::cpu

#endif
