// The arithmetic is float32 wherever transformers' is. An angle is a frequency times a position, so at long
// contexts a frequency's last bit matters.
#include "models/frequencies.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/settings.h"

namespace onekernel {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float narrow(double value) { return static_cast<float>(value); }

double yarn_attention_factor(const Json& settings, double factor) {
  if (settings["attention_factor"].is_set()) return positive(settings["attention_factor"]);
  const auto gain = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  if (settings["mscale"].is_truthy() && settings["mscale_all_dim"].is_truthy())
    return gain(positive(settings["mscale"])) / gain(positive(settings["mscale_all_dim"]));
  return gain(1);
}

}  // namespace

std::vector<float> periods(double theta, std::int64_t head_size) {
  std::vector<float> result;
  for (std::int64_t column = 0; column < head_size; column += 2) {
    const float exponent = static_cast<float>(column) / static_cast<float>(head_size);
    result.push_back(narrow(std::pow(double{narrow(theta)}, double{exponent})));
  }
  return result;
}

void scale_as_llama3(Rope& rope, const Json& settings, double original_positions) {
  const float factor = narrow(positive(settings["factor"]));
  const double low = positive(settings["low_freq_factor"]);
  const double high = positive(settings["high_freq_factor"]);
  if (high < low) settings["high_freq_factor"].refuse("is below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const float wavelength = 1 / frequency * narrow(kTurn);
    if (wavelength > narrow(original_positions / low)) {
      frequency /= factor;
    } else if (wavelength >= narrow(original_positions / high) && high > low) {
      const float kept = (1 / wavelength * narrow(original_positions) - narrow(low)) / narrow(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

Rope yarn(const Json& settings, double theta, std::int64_t head_size, double original_positions,
          double factor) {
  const auto size = static_cast<double>(head_size);
  const auto pair_that_turns = [&](const Json& given, double by_default) {
    const double turns = given.is_truthy() ? positive(given) : by_default;
    return size * std::log(original_positions / (turns * kTurn)) / (2 * std::log(theta));
  };
  double low = pair_that_turns(settings["beta_fast"], 32);
  double high = pair_that_turns(settings["beta_slow"], 1);
  if (settings["truncate"].is_missing() || settings["truncate"].boolean()) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, size - 1);
  if (low == high) high += 0.001;

  Rope rope{.attention_factor = narrow(yarn_attention_factor(settings, factor))};
  for (const float period : periods(theta, head_size)) {
    const auto pair = static_cast<float>(rope.frequencies.size());
    const float kept = 1 - std::clamp((pair - narrow(low)) / narrow(high - low), 0.0F, 1.0F);
    rope.frequencies.push_back(1 / (narrow(factor) * period) * (1 - kept) + 1 / period * kept);
  }
  return rope;
}

Rope slowed(const std::vector<float>& periods, double slowdown) {
  Rope rope;
  for (const float period : periods) rope.frequencies.push_back(1 / period / narrow(slowdown));
  return rope;
}

Rope long_rope(const Json& settings, const std::vector<float>& periods, std::int64_t original,
               std::int64_t max_positions) {
  const auto slowed_by = [&](const Json& list) {
    const std::vector<Json> factors = list.items(kMaxHeadSize);
    if (factors.size() != periods.size())
      list.refuse(fmt::format("has {} entries for {} pairs of columns", factors.size(), periods.size()));
    std::vector<float> frequencies;
    frequencies.reserve(factors.size());
    for (const Json& factor : factors)
      frequencies.push_back(1 / (narrow(positive(factor)) * periods[frequencies.size()]));
    return frequencies;
  };
  const auto length = static_cast<double>(original);
  const double factor = settings["factor"].is_set() ? positive(settings["factor"])
                                                    : static_cast<double>(max_positions) / length;
  const double gain = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(length));
  const Json stated = settings["attention_factor"];
  Rope rope{slowed_by(settings["short_factor"]), narrow(stated.is_set() ? positive(stated) : gain)};
  std::vector<float> longer = slowed_by(settings["long_factor"]);
  // A switch that changes nothing would still cost a recompute.
  if (original < max_positions && longer != rope.frequencies) {
    rope.short_context = original;
    rope.long_frequencies = std::move(longer);
  }
  return rope;
}

}  // namespace onekernel
