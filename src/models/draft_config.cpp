#include "models/draft_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/check.h"
#include "models/config.h"
#include "models/quantization_config.h"

namespace onekernel {
namespace {

constexpr std::size_t kMaxHeadListLength = 1024;
constexpr std::int64_t kMaxSize = std::int64_t{1} << 31;
constexpr const char* kLayerIds = "eagle_aux_hidden_state_layer_ids";
constexpr const char* kOtherTarget = "use a head that was trained for this model";

constexpr auto kArchitectures =
    std::to_array<std::string_view>({"LlamaForCausalLMEagle3", "Eagle3LlamaForCausalLM", "LlamaForCausalLM",
                                     "Eagle3Speculator", "Eagle3DraftModel"});

// Switches of other variants, each with the only value that is implemented.
constexpr auto kFixedSwitches =
    std::to_array<std::pair<std::string_view, bool>>({{"use_aux_hidden_state", true},
                                                      {"use_input_layernorm_in_first_layer", true},
                                                      {"use_last_layernorm", true},
                                                      {"use_mtp_layernorm", false},
                                                      {"use_aux_norm", false},
                                                      {"bias", false},
                                                      {"qkv_bias", false}});

void require_one_of(const Json& value, std::span<const std::string_view> supported) {
  if (value.is_set() && std::ranges::find(supported, value.string()) == supported.end())
    value.refuse(
        fmt::format("is not supported for a draft head (supported: {})", fmt::join(supported, ", ")));
}

void require_is(const Json& value, std::string_view supported) { require_one_of(value, {&supported, 1}); }

// These objects hold nothing but the head's structure, so a member that is not known may well change it.
void require_only(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_set()) return;
  for (const auto& [key, value] : object.members())
    if (value.is_set() && std::ranges::find(known, key) == known.end()) value.refuse("is not supported");
}

// Publishers put a head's own settings in any of three places. Those that give one must agree.
template <class Read>
Json setting(const Json& config, std::string_view key, const Read& read) {
  Json found = config[key];
  for (const char* group : {"eagle_config", "spec_config"}) {
    const Json value = config[group][key];
    if (value.is_set() && found.is_set() && read(value) != read(found))
      value.refuse(fmt::format("conflicts with another {} in the file", key));
    found = value.otherwise(found);
  }
  return found;
}

bool flag(const Json& config, std::string_view key, bool by_default = false) {
  const Json value = setting(config, key, [](const Json& given) { return given.boolean(); });
  return value.is_set() ? value.boolean() : by_default;
}

void refuse_unimplemented_head(const Json& config, const Json& layer) {
  if (config["architectures"].is_set())
    for (const Json& item : config["architectures"].items(kMaxHeadListLength))
      require_one_of(item, kArchitectures);
  for (const Json& settings : {config, layer})
    if (const std::optional<Json> sign = sign_of_quantization(settings))
      (*sign)["quant_method"].otherwise(*sign).refuse("is not supported for a draft head");
  require_is(config["speculators_model_type"], "eagle3");
  require_is(config["transformer_layer_config"]["model_type"], "llama");
  require_is(config["spec_config"]["algorithm"], "eagle3");
  require_is(config["attention_config"]["type"], "gqa");
  require_is(config["residual_config"]["type"], "standard");
  require_is(config["ffn_config"]["type"], "dense");
  require_only(config["spec_config"],
               {"schema_version", "algorithm", "target_hidden_size", "fc_norm", "norm_output"});
  require_only(config["attention_config"], {"type", "is_causal"});
  require_only(config["residual_config"], {"type"});
  require_only(config["ffn_config"], {"type"});
  if (const Json causal = config["attention_config"]["is_causal"]; causal.is_set() && !causal.boolean())
    causal.refuse("is not supported: attention must be causal");
  for (const Json& one :
       {config["spec_config"]["schema_version"], config["logit_scale"], layer["num_hidden_layers"]})
    if (one.is_set() && one.number(-1e30, 1e30) != 1)
      one.refuse("is not supported for a draft head (supported: 1)");
  for (const auto& [key, supported] : kFixedSwitches)
    for (const Json& value : {config[key], config["eagle_config"][key]})
      if (value.is_set() && value.boolean() != supported) value.refuse("is not supported for a draft head");
}

// `first` is the id that stands for the output of layer 0.
std::vector<std::int64_t> listed_layers(const Json& list, std::int64_t first, std::int64_t target_layers) {
  std::vector<std::int64_t> layers;
  if (!list.is_truthy()) return layers;
  for (const Json& item : list.items(kMaxHeadListLength)) {
    const std::int64_t layer = item.integer(first, kMaxSize) - first;
    if (layer >= target_layers)
      item.refuse(fmt::format("is beyond the target's {} layers: {}", target_layers, kOtherTarget));
    // Engines join them in the target's order, whatever the list's is.
    if (!layers.empty() && layer <= layers.back()) list.refuse("is not in ascending order");
    layers.push_back(layer);
  }
  return layers;
}

// Under `eagle_config` an id means a layer's output, as in SpecForge and SGLang. At the top it means a
// layer's input, as in speculators and vLLM.
std::vector<std::int64_t> read_target_layers(const Json& config, std::int64_t count) {
  std::vector<std::int64_t> outputs = listed_layers(config["eagle_config"][kLayerIds], 0, count);
  std::vector<std::int64_t> inputs = listed_layers(config[kLayerIds], 1, count);
  if (!outputs.empty() && !inputs.empty() && outputs != inputs)
    config[kLayerIds].refuse(
        "counts layers' inputs, and conflicts with the list in eagle_config, which counts their outputs");
  if (!outputs.empty()) return outputs;
  if (!inputs.empty()) return inputs;
  // What enters layers 2, count / 2 and count - 3, which are then distinct and in order.
  constexpr std::int64_t kFewestLayers = 7;
  require(count >= kFewestLayers,
          "the target has {} layers, and a draft head needs {} unless its config.json has {}", count,
          kFewestLayers, kLayerIds);
  return {1, count / 2 - 1, count - 4};
}

void check_sizes(const Json& config, const Json& layer, const Decoder& decoder, const TargetSizes& target) {
  const auto size_of_value = [](const Json& value) { return value.integer(1, kMaxSize); };
  const Json hidden = setting(config, "target_hidden_size", size_of_value);
  if ((hidden.is_set() ? size_of_value(hidden) : decoder.hidden_size) != target.hidden_size)
    hidden.otherwise(layer["hidden_size"])
        .refuse(
            fmt::format("does not fit the target's hidden size of {}: {}", target.hidden_size, kOtherTarget));
  if (decoder.vocab_size != target.vocab_size)
    layer["vocab_size"].refuse(
        fmt::format("does not fit the target's vocabulary of {}: {}", target.vocab_size, kOtherTarget));
}

}  // namespace

DraftConfig read_draft_config(const Json& config, const TargetSizes& target) {
  // speculators keeps the layer's settings apart from the head's.
  const Json nested = config["transformer_layer_config"];
  const Json layer = nested.otherwise(config);
  refuse_unimplemented_head(config, layer);
  DraftHead head{.decoder = read_config(layer, draft_head_family()).decoder,
                 .layer = "midlayer",
                 .fc_norm = flag(config, "fc_norm"),
                 .norm_before_fc = flag(config, "norm_before_fc"),
                 .norm_before_residual = flag(config, "norm_before_residual", nested.is_set()),
                 .norm_output = flag(config, "norm_output")};
  check_sizes(config, layer, head.decoder, target);
  const Json tokens = config["draft_vocab_size"];
  head.draft_vocab_size = tokens.is_set() ? tokens.integer(1, target.vocab_size) : target.vocab_size;

  std::vector<std::int64_t> layers = read_target_layers(config, target.layers);
  if (const Json count = config["num_aux_hidden_states"];
      count.is_set() && count.integer(1, kMaxSize) != std::ssize(layers))
    count.refuse(fmt::format("needs as many layers in {}", kLayerIds));
  return {std::move(head), std::move(layers)};
}

}  // namespace onekernel
