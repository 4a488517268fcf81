// On the host: a lane's eight weights as one vector, which the compiler maps to what the processor has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// Whatever takes or returns these is inlined, so no calling convention matters.
#pragma GCC diagnostic ignored "-Wpsabi"
#define ONEKERNEL_INLINED __attribute__((always_inline))

namespace onekernel {

constexpr int kOctet = 8;
constexpr int kBlockOctets = 32;

using FloatOctet [[gnu::vector_size(32)]] = float;
using WordOctet [[gnu::vector_size(32)]] = std::uint32_t;
using IntOctet [[gnu::vector_size(32)]] = std::int32_t;

template <class T>
ONEKERNEL_INLINED inline T load_as(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

template <class T>
ONEKERNEL_INLINED inline void store_as(void* to, const T& value) {
  std::memcpy(to, &value, sizeof(value));
}

template <class To, class From>
ONEKERNEL_INLINED inline To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return load_as<To>(&from);
}

// A word has two neighbouring weights' nibbles 16 bits apart, as an mma's operand has those weights.
ONEKERNEL_INLINED inline WordOctet nibbles_of(std::uint32_t word) {
  return (word + WordOctet{}) >> WordOctet{0, 16, 4, 20, 8, 24, 12, 28} & 15U;
}

// From eight bytes, the first of them lowest.
inline std::uint32_t word_of_nibbles(std::uint64_t bytes) {
  const auto every_other = [](std::uint64_t spread) {
    spread &= 0x000F000F000F000FULL;
    spread |= spread >> 12;
    return static_cast<std::uint32_t>((spread & 0xFF) | (spread >> 24 & 0xFF00));
  };
  return every_other(bytes) | every_other(bytes >> 8) << 16;
}

// Runs `work`, which must be ONEKERNEL_INLINED, with AVX2 if the processor has it. The results are the same.
template <class Work>
void with_wide_vectors(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return [&]() __attribute__((target("avx2"))) { work(); }();
#endif
  work();
}

}  // namespace onekernel
