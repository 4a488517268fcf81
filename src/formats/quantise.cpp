#include "formats/quantise.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/util.h"
#include "formats/octets.h"
#include "formats/scaled.h"

namespace onekernel {
namespace {

// Adding it rounds a small number to a whole one, ties to even, and leaves that in the low bits.
constexpr float kRounder = 0x1.8p23F;

struct Range {
  float least = 0;
  float largest = 0;
  bool is_finite = true;
};

ONEKERNEL_INLINED inline Range range_of(const float* numbers, int count) {
  FloatOctet least{};
  FloatOctet largest{};
  FloatOctet zeros{};
  for (int first = 0; first < count; first += kOctet) {
    const auto octet = load_as<FloatOctet>(numbers + first);
    least = octet < least ? octet : least;
    largest = octet > largest ? octet : largest;
    zeros += octet * 0;
  }
  Range range;
  for (int i = 0; i < kOctet; ++i)
    range = {std::min(range.least, least[i]), std::max(range.largest, largest[i]),
             range.is_finite && zeros[i] == 0};
  return range;
}

ONEKERNEL_INLINED inline WordOctet int4_codes(const FloatOctet& levels, float zero) {
  FloatOctet codes = levels + kRounder - kRounder + zero;
  codes = codes < 0 ? FloatOctet{} : codes;
  return bits_as<WordOctet>((codes > 15 ? 15 - FloatOctet{} : codes) + kRounder);
}

ONEKERNEL_INLINED inline WordOctet float_codes(const FloatOctet& levels, const SmallFloat& kind) {
  auto size = bits_as<FloatOctet>(bits_as<WordOctet>(levels) & 0x7FFFFFFFU);
  size = size > kind.largest ? kind.largest - FloatOctet{} : size;
  const int dropped = 23 - kind.mantissa_bits;
  const WordOctet bits = bits_as<WordOctet>(size) - (static_cast<std::uint32_t>(127 - kind.bias) << 23);
  const WordOctet normal = (bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1U)) >> dropped;
  const float least_normal = 2.0F / static_cast<float>(1 << kind.bias);
  const auto denormal =
      bits_as<WordOctet>(size * (static_cast<float>(1 << kind.mantissa_bits) / least_normal) + kRounder);
  return (size < least_normal ? denormal : normal) | bits_as<WordOctet>(levels) >> 31 << kind.sign_bit;
}

}  // namespace

void quantise_row(const Packing& packing, DType dtype, std::span<const float> row, CodedRows& out,
                  const std::string& weight) {
  const int size = packing.group;
  const std::int64_t groups = ceil_div(std::ssize(row), size);
  const bool is_int4 = packing.coding == Coding::int4;
  const SmallFloat kind = small_float(packing.coding);
  out.codes.resize(groups * size);
  out.scales.resize(groups);
  out.zeros.resize(is_int4 ? groups : 0);
  std::array<float, kLargestGroup> last{};
  std::ranges::copy(row.subspan((groups - 1) * size), last.begin());
  with_wide_vectors([&]() ONEKERNEL_INLINED {
    std::array<std::uint32_t, kLargestGroup> words{};
    for (std::int64_t group = 0; group < groups; ++group) {
      const float* numbers = group + 1 < groups ? &row[group * size] : last.data();
      const auto [least, largest, is_finite] = range_of(numbers, size);
      if (!is_finite)
        fail<InputError>("{} has a number that is not finite, so it cannot be quantised", weight);
      const float scale = out.scales[group] = rounded_scale(
          packing.coding, dtype, is_int4 ? (largest - least) / 15 : std::max(largest, -least) / kind.largest);
      const float divisor = scale > 0 ? scale : 1;
      const float zero = std::min(-least / divisor + kRounder - kRounder, 15.0F);
      if (is_int4) out.zeros[group] = static_cast<std::uint8_t>(zero);
      for (int first = 0; first < size; first += kOctet) {
        const FloatOctet levels = load_as<FloatOctet>(numbers + first) / divisor;
        store_as(&words[first], is_int4 ? int4_codes(levels, zero) : float_codes(levels, kind));
      }
      std::uint8_t* codes = &out.codes[group * size];
      for (int i = 0, count = size; i < count; ++i) codes[i] = static_cast<std::uint8_t>(words[i]);
    }
  });
  out.codes.resize(row.size());
}

}  // namespace onekernel
