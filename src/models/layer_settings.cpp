#include "models/layer_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/util.h"

namespace onekernel {
namespace {

// In all layers together. A graph may have three nodes for each.
constexpr std::int64_t kMaxExperts = 1 << 16;

bool slides_by_rule(const Settings& settings, std::int64_t layer) {
  const Json bound = settings["max_window_layers"];
  const bool is_late = !bound.is_missing() && layer >= bound.integer(0, kMaxInteger);
  if (settings.family().windows == Windows::late_layers) return is_late;
  if (settings.family().windows == Windows::in_turns)
    return !is_late && (layer + 1) % settings.size_or("sliding_window_pattern", kMaxInteger, 2) != 0;
  return true;
}

std::vector<bool> sliding_layers(const Settings& settings, std::size_t layers, bool has_window) {
  const Json types = settings.given("layer_types");
  std::vector<bool> slides;
  if (!types.is_set()) {
    while (slides.size() < layers) slides.push_back(has_window && slides_by_rule(settings, count_of(slides)));
    return slides;
  }
  for (const Json& type : types.items(kMaxLayers)) {
    slides.push_back(type.string() == "sliding_attention");
    if (!slides.back() && type.string() != "full_attention")
      type.refuse("is not supported (supported: full_attention, sliding_attention)");
    if (slides.back() && !has_window) type.refuse("needs a sliding_window, and none is in use");
    // transformers would follow it for the cache but not for the prompt.
    if (!slides.back() && has_window && settings["layer_types"].is_missing())
      type.refuse(
          fmt::format("is not supported: {} has its window on every layer", settings.family().model_type));
  }
  if (slides.size() != layers)
    types.refuse(fmt::format("has {} entries for {} layers", slides.size(), layers));
  return slides;
}

// Families differ in which of the two keys they write, and so do the versions of transformers.
Json expert_count(const Settings& settings) {
  const Json count = settings.given("num_experts");
  const Json local = settings.given("num_local_experts");
  if (count.is_set() && local.is_set() && count.integer(0, kMaxInteger) != local.integer(0, kMaxInteger))
    local.refuse("conflicts with num_experts");
  return local.otherwise(settings["num_experts"]);
}

}  // namespace

void read_windows(Decoder& decoder, const Settings& settings) {
  const Family& family = settings.family();
  const std::int64_t window =
      settings.flag("use_sliding_window", true) ? settings.size_or("sliding_window", kMaxInteger, 0) : 0;
  // transformers would apply it to the cache but not to the prompt, so there is no one result to match.
  if (const Json stray = settings.given("sliding_window");
      family.windows == Windows::never && stray.is_truthy() &&
      stray.integer(1, kMaxInteger) < decoder.max_positions)
    stray.refuse(fmt::format("is not supported for {}", family.model_type));
  const bool has_local_rope = family.ropes == Ropes::by_layer_type;
  if (has_local_rope && window == 0)
    settings["sliding_window"].refuse(fmt::format("is not supported for {}", family.model_type));

  const std::vector<bool> slides = sliding_layers(settings, decoder.layers.size(), window > 0);
  for (std::size_t index = 0; index < slides.size(); ++index) {
    // A window that no position can pass is left out, so that such layers are alike.
    decoder.layers[index].window = slides[index] && window < decoder.max_positions ? window : 0;
    decoder.layers[index].has_local_rope = slides[index] && has_local_rope;
  }
}

void read_attention_scales(Decoder& decoder, const Settings& settings) {
  const Json own_size = settings["query_pre_attn_scalar"];
  const double size = own_size.is_missing() ? static_cast<double>(decoder.head_size) : positive(own_size);
  const double scale = settings.flag("scale_attn_weights", true) ? 1 / std::sqrt(size) : 1;
  const bool by_depth = settings.flag("scale_attn_by_inverse_layer_idx");
  for (int index = 0; index < count_of(decoder.layers); ++index)
    decoder.layers[index].attention_scale = static_cast<float>(by_depth ? scale / (index + 1) : scale);
}

void read_mixture(Decoder& decoder, const Settings& settings) {
  const bool may_be_dense = !settings["decoder_sparse_step"].is_missing();
  const std::int64_t experts =
      expert_count(settings).integer(may_be_dense ? 0 : 1, kMaxExperts / count_of(decoder.layers));
  if (experts == 0) return;
  const auto size_of_part = [&](const char* key, std::int64_t without_setting) {
    return settings[key].is_missing() ? without_setting : settings[key].integer(1, kMaxMlp);
  };
  decoder.mixture = {.experts = experts,
                     .chosen = static_cast<int>(settings["num_experts_per_tok"].integer(1, experts)),
                     .normalises = settings.flag("norm_topk_prob", true),
                     .expert_size = size_of_part("moe_intermediate_size", decoder.mlp_size),
                     .shared_size = size_of_part("shared_expert_intermediate_size", 0),
                     .layout = settings.family().expert_layout};
  if (decoder.mixture.layout == ExpertLayout::interleaved)
    decoder.mixture.gate_limit = static_cast<float>(settings.family().fixed.at("swiglu_limit"));

  const std::int64_t step = size_of_part("decoder_sparse_step", 1);
  for (int index = 0; index < count_of(decoder.layers); ++index)
    decoder.layers[index].has_mixture = (index + 1) % step == 0;
  if (const Json dense = settings["mlp_only_layers"]; dense.is_set())
    for (const Json& item : dense.items(kMaxLayers))
      // A model that was cut short may still list the layers that it lost.
      if (const std::int64_t index = item.integer(0, kMaxInteger); index < count_of(decoder.layers))
        decoder.layers[index].has_mixture = false;
}

}  // namespace onekernel
