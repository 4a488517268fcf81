#include "formats/scaled.h"

#include <array>
#include <bit>
#include <cmath>
#include <span>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"
#include "formats/octets.h"

namespace onekernel {
namespace {

// A GPU puts an E4M3 code's bits in those of a 16-bit float, whose larger bias the stored scale makes up for.
// That also keeps small scales precise in float16.
float scale_factor(Coding coding, DType dtype) {
  if (coding != Coding::fp8 || dtype == DType::float32) return 1;
  return dtype == DType::bfloat16 ? 0x1p120F : 0x1p8F;
}

// And it makes an int4 code the last bits of this number.
float int4_base(DType dtype) { return dtype == DType::bfloat16 ? 128 : 1024; }

// In a word of E4M3 codes, the first two have the high bytes of its halves.
std::uint32_t interleaved_bytes(std::uint32_t bytes) {
  return (bytes & 0xFF) << 8 | (bytes & 0xFF00) << 16 | (bytes >> 16 & 0xFF) | (bytes >> 8 & 0xFF0000);
}

void pack_sides(const Packing& packing, DType dtype, std::span<const float> scales, const std::uint8_t* zeros,
                std::byte* tile, int row, const std::string& weight) {
  const Span span = span_of(packing, dtype);
  const bool is_int4 = packing.coding == Coding::int4;
  const int numbers = is_int4 ? 2 : 1;
  const int groups = kSpanColumns / packing.group;
  for (std::int64_t group = 0; group < std::ssize(scales); ++group) {
    const int zero = is_int4 ? zeros[group] : 0;
    const std::array entry{scales[group] * scale_factor(packing.coding, dtype),
                           -(int4_base(dtype) + static_cast<float>(zero))};
    // Even padding must come out finite.
    if (!std::isfinite(round_to(dtype, entry[0] * (is_int4 ? 16.0F : 1.0F))))
      fail<InputError>("{} has a scale of {}, which {} in {} cannot have", weight, scales[group],
                       name_of(packing.coding), name_of(dtype));
    if (zero > 16) fail<InputError>("{} has a zero point of {}, which int4 cannot have", weight, zero);
    convert(
        entry.data(), DType::float32,
        tile + group / groups * span.bytes() + (group % groups * kTileRows + row) * numbers * size_of(dtype),
        dtype, numbers);
  }
}

template <Coding kCoding>
ONEKERNEL_INLINED inline FloatOctet levels_of(const std::byte* codes, std::int64_t lane) {
  WordOctet code;
  if constexpr (kCoding == Coding::fp8) {
    const auto low = load_as<std::uint32_t>(codes + 8 * lane);
    const auto high = load_as<std::uint32_t>(codes + 8 * lane + 4);
    code =
        WordOctet{low, low, low, low, high, high, high, high} >> WordOctet{8, 24, 0, 16, 8, 24, 0, 16} & 255U;
  } else {
    code = nibbles_of(load_as<std::uint32_t>(codes + 4 * lane));
  }
  if constexpr (kCoding == Coding::int4) return __builtin_convertvector(bits_as<IntOctet>(code), FloatOctet);
  constexpr SmallFloat kFloat = small_float(kCoding);
  const WordOctet sign = code >> kFloat.sign_bit;
  const auto normal = bits_as<FloatOctet>(((code ^ sign << kFloat.sign_bit) << (23 - kFloat.mantissa_bits)) +
                                          (static_cast<std::uint32_t>(127 - kFloat.bias) << 23));
  const FloatOctet denormal = 2 * normal - 2.0F / (1U << kFloat.bias);
  return bits_as<FloatOctet>(bits_as<WordOctet>(denormal < normal ? denormal : normal) | sign << 31);
}

template <DType kType>
ONEKERNEL_INLINED inline FloatOctet rounded_octet(const FloatOctet& numbers) {
  const auto bits = bits_as<WordOctet>(numbers);
  if constexpr (kType == DType::bfloat16)
    return bits_as<FloatOctet>((bits + 0x7FFFU + (bits >> 16 & 1U)) & ~0xFFFFU);
  if constexpr (kType == DType::float32) return numbers;
  // A float 2^13 times as large has the spacing of a float16, so the addition does the rounding.
  const auto power = bits_as<FloatOctet>(bits & 0x7F800000U);
  const FloatOctet large = (power < 0x1p-14F ? 0x1p-14F - FloatOctet{} : power) * 0x1p13F;
  const FloatOctet near = bits_as<FloatOctet>(bits & 0x7FFFFFFFU) + large - large;
  return bits_as<FloatOctet>((near > 65504.0F ? 0x7F800000U + WordOctet{} : bits_as<WordOctet>(near)) |
                             (bits & 0x80000000U));
}

template <Coding kCoding, DType kType>
void unpack_as(const Packing& packing, std::int64_t blocks, const std::byte* tile, float* out) {
  constexpr int kNumbers = kCoding == Coding::int4 ? 2 : 1;
  const Span span = span_of(packing, kType);
  const int group_bits = std::countr_zero<unsigned>(packing.group);
  const float factor = 1 / scale_factor(kCoding, kType);
  const float base = int4_base(kType);
  std::array<float, std::size_t{kSpanColumns} / kLeastGroup * kTileRows * kNumbers> side{};
  with_wide_vectors([&]() ONEKERNEL_INLINED {
    for (std::int64_t block = 0; block < blocks; ++block) {
      if (block % kSpanBlocks == 0)
        convert(tile + span.side_at(block), kType, side.data(), DType::float32,
                span.side_bytes / size_of(kType));
      const std::byte* codes = tile + span.codes_at(block);
      float* to = out + block * kBlockOctets * kOctet;
      // Two lanes are always in one group.
      for (std::int64_t lane = 0; lane < kBlockOctets; lane += 2) {
        const std::int64_t group = (block % kSpanBlocks * kBlockColumns + lane % 4 * kOctet) >> group_bits;
        const float* entry = &side[(group * kTileRows + lane / 4) * kNumbers];
        const float scale = entry[0] * factor;
        for (const std::int64_t own : {lane, lane + 1}) {
          FloatOctet levels = levels_of<kCoding>(codes, own);
          if constexpr (kCoding == Coding::int4) levels += base + entry[1];
          store_as(to + own * kOctet, rounded_octet<kType>(levels * scale));
        }
      }
    }
  });
}

template <Coding kCoding>
auto unpacker_for(DType dtype) {
  if (dtype == DType::bfloat16) return unpack_as<kCoding, DType::bfloat16>;
  return dtype == DType::float16 ? unpack_as<kCoding, DType::float16> : unpack_as<kCoding, DType::float32>;
}

}  // namespace

float rounded_scale(Coding coding, DType dtype, float scale) {
  const float factor = scale_factor(coding, dtype);
  return round_to(dtype, scale * factor) / factor;
}

void pack_scaled(const Packing& packing, DType dtype, std::int64_t columns, const CodedRows& rows,
                 std::int64_t from, std::byte* tile, int to, const std::string& weight) {
  const std::int64_t groups = ceil_div(columns, packing.group);
  const bool has_zeros = packing.coding == Coding::int4;
  if (std::ssize(rows.codes) < (from + 1) * columns || std::ssize(rows.scales) < (from + 1) * groups ||
      (has_zeros && rows.zeros.size() < rows.scales.size()))
    fail<InputError>("the weight source gave too few codes or scales for {}", weight);
  pack_sides(packing, dtype, std::span(rows.scales).subspan(from * groups, groups),
             has_zeros ? &rows.zeros[from * groups] : nullptr, tile, to, weight);

  constexpr std::uint64_t kEach = 0x0101010101010101;
  const Span span = span_of(packing, dtype);
  const bool has_bytes = packing.coding == Coding::fp8;
  const std::uint8_t* codes = &rows.codes[from * columns];
  std::uint64_t faults = 0;
  for (std::int64_t first = 0; first < columns; first += kBlockColumns) {
    std::array<std::uint64_t, kBlockColumns / kOctet> octets{};
    if (first + kBlockColumns <= columns) {
      std::memcpy(octets.data(), codes + first, kBlockColumns);
    } else {
      std::memcpy(octets.data(), codes + first, columns - first);
    }
    std::byte* next = tile + span.codes_at(first / kBlockColumns) + to * span.block_bytes / kTileRows;
    for (const std::uint64_t octet : octets) {
      faults |= has_bytes ? ((octet & 0x7F * kEach) + kEach) & 0x80 * kEach : octet & 0xF0 * kEach;
      store_as(next, has_bytes ? interleaved_bytes(octet) : word_of_nibbles(octet));
      if (has_bytes) store_as(next + 4, interleaved_bytes(octet >> 32));
      next += has_bytes ? 8 : 4;
    }
  }
  require(faults == 0, "{} has a code that is no {} number", weight, name_of(packing.coding));
}

void unpack_scaled(const Packing& packing, DType dtype, std::int64_t columns, const std::byte* tile,
                   float* out) {
  const auto unpack = packing.coding == Coding::fp8    ? unpacker_for<Coding::fp8>(dtype)
                      : packing.coding == Coding::int4 ? unpacker_for<Coding::int4>(dtype)
                                                       : unpacker_for<Coding::fp4>(dtype);
  unpack(packing, ceil_div(columns, kBlockColumns), tile, out);
}

}  // namespace onekernel
