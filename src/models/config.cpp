#include "models/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/check.h"
#include "base/util.h"
#include "models/file.h"
#include "models/layer_settings.h"
#include "models/printable.h"
#include "models/rope.h"

namespace onekernel {
namespace {

constexpr std::size_t kMaxListLength = 1024;

constexpr auto kActivations =
    std::to_array<std::pair<std::string_view, Activation>>({{"silu", Activation::silu},
                                                            {"swish", Activation::silu},
                                                            {"gelu", Activation::gelu},
                                                            {"gelu_new", Activation::gelu_tanh},
                                                            {"gelu_fast", Activation::gelu_tanh},
                                                            {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                            {"relu", Activation::relu}});

// Settings that change the result in any family when they are on, and what to say about each.
constexpr auto kUnimplemented = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"quantization", "MLX's quantised checkpoints cannot be read, so use another release of the model"},
     {"add_cross_attention", "the model must be a decoder alone"},
     {"is_encoder_decoder", "the model must be a decoder alone"},
     {"use_bidirectional_attention", "attention must be causal"},
     {"pruned_heads", "every layer must have all its heads"},
     {"per_layer_config", "every layer must have the same sizes"},
     {"attention_chunk_size", "attention must be full or sliding"},
     {"num_kv_shared_layers", "every layer must have its own keys and values"},
     {"transformers_weights", "the weights must be in model.safetensors or its shards"}});

const Family& find_family(const Json& config) {
  std::vector<std::string> classes;
  if (config["architectures"].is_set())
    for (const Json& item : config["architectures"].items(kMaxListLength)) classes.push_back(item.string());
  const std::string model_type = config["model_type"].string();

  std::vector<std::string_view> supported;
  for (const Family& family : families()) {
    supported.push_back(family.model_type);
    if (family.model_type != model_type) continue;
    if (!classes.empty() && std::ranges::find(classes, family.architecture) == classes.end())
      config["architectures"].refuse(
          fmt::format("is not supported for {} (supported: {})", model_type, family.architecture));
    return family;
  }
  config["model_type"].refuse(fmt::format("{}is not supported (supported: {})",
                                          classes.empty() ? "" : fmt::format("({}) ", printable(classes[0])),
                                          fmt::join(supported, ", ")));
}

void refuse_unimplemented(const Json& config, const Family& family) {
  for (const auto& [key, advice] : kUnimplemented) {
    if (config[key].is_truthy()) config[key].refuse(fmt::format("is not supported: {}", advice));
  }
  if (const Json causal = config["is_causal"]; !causal.is_missing() && !causal.boolean())
    causal.refuse("is not supported: attention must be causal");
  for (const auto& [key, only] : family.fixed)
    if (const Json value = config[key]; value.is_set() && value.number(-1e30, 1e30) != only)
      value.refuse(fmt::format("is not supported for {} (supported: {})", family.model_type,
                               only == 0 ? "null" : fmt::to_string(only)));
}

Activation read_activation(const Json& value) {
  if (value.is_missing()) return Activation::silu;  // the family has a gate of its own form
  std::vector<std::string_view> supported;
  for (const auto& [name, activation] : kActivations) {
    if (name == value.string()) return activation;
    supported.push_back(name);
  }
  value.refuse(fmt::format("is not supported (supported: {})", fmt::join(supported, ", ")));
}

void read_sizes(Decoder& decoder, const Settings& settings) {
  decoder.vocab_size = settings["vocab_size"].integer(1, kMaxVocabulary);
  decoder.max_positions = settings["max_position_embeddings"].integer(1, kMaxPositions);
  decoder.hidden_size = settings["hidden_size"].integer(1, kMaxHidden);
  // Only a plain MLP has a customary width.
  decoder.mlp_size = decoder.names.gate.empty()
                         ? settings.size_or("intermediate_size", kMaxMlp, 4 * decoder.hidden_size)
                         : settings["intermediate_size"].integer(1, kMaxMlp);
  decoder.layers.resize(settings["num_hidden_layers"].integer(1, kMaxLayers));

  const Json heads = settings["num_attention_heads"];
  decoder.heads = heads.integer(1, kMaxHeads);
  decoder.kv_heads = settings.size_or("num_key_value_heads", kMaxHeads, decoder.heads);
  if (decoder.heads % decoder.kv_heads != 0)
    settings["num_key_value_heads"].refuse(
        fmt::format("does not divide the {} attention heads", decoder.heads));

  const Json head_size = settings["head_dim"];
  if (!head_size.is_set() && decoder.hidden_size % decoder.heads != 0)
    heads.refuse(fmt::format("does not divide the hidden size of {}", decoder.hidden_size));
  decoder.head_size = settings.size_or("head_dim", kMaxHeadSize, decoder.hidden_size / decoder.heads);
  if (decoder.head_size > kMaxHeadSize)
    heads.refuse(fmt::format("gives heads of size {}, and the limit is {}", decoder.head_size, kMaxHeadSize));
  if (decoder.names.positions.empty() && decoder.head_size % 2 != 0)
    head_size.otherwise(heads).refuse(
        fmt::format("gives heads of size {}, but RoPE needs an even size", decoder.head_size));
}

// 0 if it is off.
float read_limit(const Json& value) { return value.is_set() ? static_cast<float>(positive(value)) : 0; }

void read_special_tokens(Config& config, const Json& bos, const Json& eos) {
  const auto in_vocabulary = [&](const Json& value) -> std::optional<std::int32_t> {
    const std::int64_t id = value.integer(-kMaxInteger, kMaxInteger);
    if (id < 0 || id >= config.decoder.vocab_size) return std::nullopt;
    return static_cast<std::int32_t>(id);
  };
  if (bos.is_set()) config.tokens.bos = in_vocabulary(bos);
  if (!eos.is_set()) return;
  config.tokens.eos.clear();
  for (const Json& item : eos.is_list() ? eos.items(kMaxListLength) : std::vector{eos})
    if (const auto id = in_vocabulary(item)) intern(config.tokens.eos, *id);
}

}  // namespace

Json open_config(const std::filesystem::path& folder) {
  const std::string shown = printable(folder.string());
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(folder, error);
  require(!error, "cannot open the model folder {}: {}", shown, error.message());
  require(std::filesystem::is_directory(status),
          "{} is a file: give the folder that holds config.json and the safetensors weights", shown);
  require(
      is_present(folder / "config.json"),
      "{} has no config.json: give a Hugging Face folder with safetensors weights (GGUF is not supported)",
      shown);
  return Json::read(folder / "config.json", kMaxConfigBytes);
}

std::optional<Json> sign_of_draft_head(const Json& config) {
  if (Json classes = config["architectures"]; classes.is_set())
    for (const Json& item : classes.items(kMaxListLength))
      if (item.string().find("Eagle3") != std::string::npos) return classes;
  // The first heads call themselves LlamaForCausalLM.
  for (const char* key : {"draft_vocab_size", "speculators_model_type"})
    if (config[key].is_set()) return config[key];
  return std::nullopt;
}

Config read_config(const Json& config) {
  if (const std::optional<Json> sign = sign_of_draft_head(config))
    sign->refuse("belongs to a draft head, which cannot run alone: give it as the draft of its target model");
  return read_config(config, find_family(config));
}

Config read_config(const Json& config, const Family& family) {
  refuse_unimplemented(config, family);
  const Settings settings(config, family);

  Decoder decoder{.names = family.names,
                  .norm = family.norm,
                  .norm_epsilon = static_cast<float>(settings["rms_norm_eps"].number(0, 1e3)),
                  .activation = read_activation(settings["hidden_act"]),
                  .qkv_bias = settings.flag("attention_bias", settings.flag("qkv_bias", family.qkv_bias)),
                  .output_bias = settings.flag("attention_bias", family.output_bias),
                  .mlp_bias = settings.flag("mlp_bias", family.mlp_bias),
                  .transposed = family.transposed,
                  .norms_span_heads = family.norms_span_heads,
                  .qkv_limit = read_limit(settings["clip_qkv"]),
                  .attention_soft_cap = read_limit(settings["attn_logit_softcapping"]),
                  .logit_soft_cap = read_limit(settings["final_logit_softcapping"])};
  read_sizes(decoder, settings);
  if (family.scales_embedding) decoder.embedding_scale = static_cast<float>(std::sqrt(decoder.hidden_size));
  if (decoder.names.positions.empty()) read_rope(decoder, settings);
  read_windows(decoder, settings);
  read_attention_scales(decoder, settings);
  if (!decoder.names.mixture.empty()) read_mixture(decoder, settings);

  Config result{&family, std::move(decoder), settings.flag("tie_word_embeddings")};
  read_special_tokens(result, settings["bos_token_id"], settings["eos_token_id"]);
  return result;
}

void apply_generation_config(Config& config, const Json& generation_config) {
  read_special_tokens(config, generation_config["bos_token_id"], generation_config["eos_token_id"]);
}

std::optional<DType> stated_dtype(const Json& config) {
  const Json value = config["dtype"].otherwise(config["torch_dtype"]);
  if (!value.is_set()) return std::nullopt;
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32})
    if (value.string() == name_of(dtype)) return dtype;
  value.refuse("is not supported: choose a dtype of bfloat16, float16 or float32");
}

}  // namespace onekernel
