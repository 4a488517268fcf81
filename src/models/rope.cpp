#include "models/rope.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "models/frequencies.h"

namespace onekernel {
namespace {

constexpr double kDefaultTheta = 10000;
constexpr const char* kOriginal = "original_max_position_embeddings";
constexpr const char* kFull = "full_attention";
constexpr const char* kSliding = "sliding_attention";

double theta_of(const Json& value) { return value.is_set() ? value.number(1.001, 1e30) : kDefaultTheta; }

// The columns of a head that turn.
std::int64_t read_width(const Settings& all, const Json& settings, std::int64_t head_size) {
  const Json partial = settings["partial_rotary_factor"].otherwise(all.given("partial_rotary_factor"));
  if (!partial.is_set() || partial.number(0, 1) == 1) return head_size;
  if (all.family().ropes != Ropes::long_rope)
    partial.refuse("is not supported: RoPE must cover a whole head");
  const auto width = static_cast<std::int64_t>(static_cast<double>(head_size) * partial.number(0, 1));
  if (width == 0 || width % 2 != 0)
    partial.refuse(fmt::format("turns {} columns of a head, but RoPE needs whole pairs", width));
  return width;
}

std::string read_type(const Json& settings, Ropes ropes) {
  const Json type = settings["rope_type"].otherwise(settings["type"]);
  if (!type.is_set()) {
    if (settings["factor"].is_set() || settings["long_factor"].is_set())
      settings["rope_type"].refuse("is missing, so there is no telling what the factor beside it means");
    return "default";
  }
  // The first releases of LongRoPE went by these names.
  if (ropes == Ropes::long_rope && (type.string() == "su" || type.string() == "yarn")) return "longrope";
  std::vector<std::string_view> supported = {"default", ropes == Ropes::long_rope ? "longrope" : "linear"};
  if (ropes == Ropes::plain) supported.insert(supported.end(), {"llama3", "yarn"});
  if (std::ranges::find(supported, type.string()) == supported.end())
    type.refuse(fmt::format("is not supported (supported: {})", fmt::join(supported, ", ")));
  return type.string();
}

void refuse_layer_types(const Json& settings) {
  for (const char* layer_type : {kFull, kSliding})
    if (!settings[layer_type].is_missing())
      settings[layer_type].refuse("is not supported: every layer must have the same RoPE");
}

double read_theta(const Settings& all, const Json& settings) {
  const double theta = theta_of(
      settings["rope_theta"].otherwise(all.given("rope_theta")).otherwise(all.by_default("rope_theta")));
  // Given `rope_scaling` too, transformers drops this theta, which whoever added the scaling hardly meant.
  const Json dropped = all.given("rope_parameters")["rope_theta"];
  if (dropped.is_set() && theta_of(dropped) != theta)
    dropped.refuse(fmt::format(
        "conflicts with rope_scaling, which implies {}: move the scaling into rope_parameters", theta));
  return theta;
}

double original_positions(const Settings& all, const Json& settings, std::int64_t max_positions) {
  const Json given = all.given(kOriginal).otherwise(settings[kOriginal]);
  return static_cast<double>(given.is_set() ? given.integer(1, kMaxPositions) : max_positions);
}

// transformers takes the top level's even where that is only a default.
std::int64_t short_context(const Settings& all, const Json& settings) {
  const std::int64_t length = all[kOriginal].integer(2, kMaxPositions);
  if (const Json dropped = settings[kOriginal];
      dropped.is_set() && dropped.integer(1, kMaxPositions) != length)
    dropped.refuse(fmt::format("conflicts with the {} at the top level: give the same there", length));
  return length;
}

// Version 4 of transformers has `rope_theta` and `rope_scaling` for the layers without a window, and
// `rope_local_base_freq` for the others. Version 5 has `rope_parameters` for each type of layer.
void read_by_layer_type(Decoder& decoder, const Settings& all) {
  const Json types = all.given("rope_parameters");
  const Json scaling = all.given("rope_scaling");
  if (types.is_set())
    for (const auto& [key, value] : types.members())
      if (key != kFull && key != kSliding)
        value.refuse(fmt::format("is not supported: put it under {} or {}", kFull, kSliding));
  if (scaling.is_truthy() && types[kFull].is_set())
    types[kFull].refuse("conflicts with rope_scaling: move the scaling into it");
  // Here transformers 5 would drop a scaling that has only the older key, `type`.
  if (scaling.is_truthy() && !scaling["rope_type"].is_set())
    scaling["rope_type"].refuse(fmt::format("is missing, and {} needs it", all.family().model_type));

  const auto read = [&](const Json& settings, const char* theta_key) {
    const bool is_linear = read_type(settings, Ropes::by_layer_type) == "linear";
    const double theta =
        theta_of(settings["rope_theta"].otherwise(all[theta_key]).otherwise(all.by_default(theta_key)));
    return slowed(periods(theta, read_width(all, settings, decoder.head_size)),
                  is_linear ? positive(settings["factor"]) : 1);
  };
  decoder.rope = read(scaling.is_truthy() ? scaling : types[kFull], "rope_theta");
  decoder.local_rope = read(types[kSliding], "rope_local_base_freq");
}

}  // namespace

void read_rope(Decoder& decoder, const Settings& all) {
  const Ropes ropes = all.family().ropes;
  if (ropes == Ropes::by_layer_type) return read_by_layer_type(decoder, all);
  // Version 4 of transformers writes `rope_scaling` beside `rope_theta`, and version 5 `rope_parameters`.
  Json settings = all.given(all.given("rope_scaling").is_truthy() ? "rope_scaling" : "rope_parameters");
  if (!settings.is_set() && all.by_default("rope_parameters").is_set())
    settings = all.by_default("rope_parameters");
  const std::string type = read_type(settings, ropes);
  const std::int64_t width = read_width(all, settings, decoder.head_size);
  refuse_layer_types(settings);
  const double theta = read_theta(all, settings);
  const std::int64_t max_positions = decoder.max_positions;

  if (type == "yarn") {
    const double original = original_positions(all, settings, max_positions);
    const Json given = settings["factor"];
    const bool is_null = !given.is_missing() && !given.is_set();
    const double factor = is_null ? static_cast<double>(max_positions) / original : positive(given);
    decoder.rope = yarn(settings, theta, width, original, factor);
    // Publishers tell users to add YaRN for longer contexts, and leave max_position_embeddings as it was.
    const double extended = std::min(original * factor, static_cast<double>(kMaxPositions));
    decoder.max_positions = std::max(max_positions, static_cast<std::int64_t>(extended));
  } else if (type == "longrope") {
    decoder.rope = long_rope(settings, periods(theta, width), short_context(all, settings), max_positions);
  } else {
    decoder.rope = slowed(periods(theta, width), type == "linear" ? positive(settings["factor"]) : 1);
    if (type == "llama3")
      scale_as_llama3(decoder.rope, settings, original_positions(all, settings, max_positions));
  }
}

}  // namespace onekernel
