// The arithmetic is float32 wherever transformers' is. An angle is a frequency times a position, so at long
// contexts a frequency's last bit matters.
#include "models/rope.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace onekernel {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kDefaultTheta = 10000;
constexpr auto kTypes = std::to_array<std::string_view>({"default", "linear", "llama3", "yarn"});

double positive(const Json& value) { return value.number(1e-6, 1e9); }
double theta_of(const Json& value) { return value.is_set() ? value.number(1.001, 1e30) : kDefaultTheta; }
float narrow(double value) { return static_cast<float>(value); }

// Positions a radian, for each pair of columns.
std::vector<float> periods(double theta, std::int64_t head_size) {
  std::vector<float> result;
  for (std::int64_t column = 0; column < head_size; column += 2) {
    const float exponent = static_cast<float>(column) / static_cast<float>(head_size);
    result.push_back(narrow(std::pow(double{narrow(theta)}, double{exponent})));
  }
  return result;
}

// Slows the waves that are long beside the original context, keeps the short ones, and blends between.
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

double yarn_attention_factor(const Json& settings, double factor) {
  if (settings["attention_factor"].is_set()) return positive(settings["attention_factor"]);
  const auto gain = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  if (settings["mscale"].is_truthy() && settings["mscale_all_dim"].is_truthy())
    return gain(positive(settings["mscale"])) / gain(positive(settings["mscale_all_dim"]));
  return gain(1);
}

// As llama3, but the blend is linear in the pair's index, between two counts of turns.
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

void refuse_unimplemented(const Json& config, const Json& settings) {
  const Json partial = settings["partial_rotary_factor"].otherwise(config["partial_rotary_factor"]);
  if (partial.is_set() && partial.number(0, 1) != 1)
    partial.refuse("is not supported: RoPE must cover a whole head");
  for (const char* layer_type : {"full_attention", "sliding_attention"})
    if (!settings[layer_type].is_missing())
      settings[layer_type].refuse("is not supported: every layer must have the same RoPE");
}

std::string read_type(const Json& settings) {
  const Json type = settings["rope_type"].otherwise(settings["type"]);
  if (!type.is_set()) {
    if (settings["factor"].is_set())
      settings["rope_type"].refuse("is missing, so there is no telling what the factor beside it means");
    return "default";
  }
  if (std::ranges::find(kTypes, type.string()) == kTypes.end())
    type.refuse(fmt::format("is not supported (supported: {})", fmt::join(kTypes, ", ")));
  return type.string();
}

double read_theta(const Json& config, const Json& settings) {
  const double theta = theta_of(settings["rope_theta"].otherwise(config["rope_theta"]));
  // Given `rope_scaling` too, transformers drops this theta, which whoever added the scaling hardly meant.
  const Json dropped = config["rope_parameters"]["rope_theta"];
  if (dropped.is_set() && theta_of(dropped) != theta)
    dropped.refuse(fmt::format(
        "conflicts with rope_scaling, which implies {}: move the scaling into rope_parameters", theta));
  return theta;
}

double original_positions(const Json& config, const Json& settings, std::int64_t max_positions) {
  const char* key = "original_max_position_embeddings";
  const Json given = config[key].otherwise(settings[key]);
  return static_cast<double>(given.is_set() ? given.integer(1, kMaxPositions) : max_positions);
}

}  // namespace

RopeConfig read_rope(const Json& config, std::int64_t head_size, std::int64_t max_positions) {
  // Version 4 of transformers writes `rope_scaling` beside `rope_theta`, and version 5 `rope_parameters`.
  const Json settings = config[config["rope_scaling"].is_truthy() ? "rope_scaling" : "rope_parameters"];
  const std::string type = read_type(settings);
  refuse_unimplemented(config, settings);
  const double theta = read_theta(config, settings);

  if (type == "yarn") {
    const double original = original_positions(config, settings, max_positions);
    const Json given = settings["factor"];
    const bool is_null = !given.is_missing() && !given.is_set();
    const double factor = is_null ? static_cast<double>(max_positions) / original : positive(given);
    // Publishers tell users to add YaRN for longer contexts, and leave max_position_embeddings as it was.
    const double extended = std::min(original * factor, static_cast<double>(kMaxPositions));
    return {yarn(settings, theta, head_size, original, factor),
            std::max(max_positions, static_cast<std::int64_t>(extended))};
  }
  Rope rope;
  const float slowdown = type == "linear" ? narrow(positive(settings["factor"])) : 1;
  for (const float period : periods(theta, head_size)) rope.frequencies.push_back(1 / period / slowdown);
  if (type == "llama3") scale_as_llama3(rope, settings, original_positions(config, settings, max_positions));
  return {std::move(rope), max_positions};
}

}  // namespace onekernel
