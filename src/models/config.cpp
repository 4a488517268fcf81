#include "models/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/check.h"
#include "base/util.h"
#include "models/file.h"
#include "models/printable.h"
#include "models/rope.h"

namespace onekernel {
namespace {

// Far above any published model, and low enough that no product of sizes overflows.
constexpr std::int64_t kMaxVocabulary = 1 << 22;
constexpr std::int64_t kMaxHidden = 1 << 16;
constexpr std::int64_t kMaxMlp = 1 << 20;
constexpr std::int64_t kMaxLayers = 1024;
constexpr std::int64_t kMaxHeads = 1024;
constexpr std::int64_t kMaxHeadSize = 1024;
constexpr std::int64_t kMaxInteger = std::numeric_limits<std::int32_t>::max();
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
    {{"quantization_config", "use a checkpoint in bfloat16, float16 or float32"},
     {"compression_config", "use a checkpoint in bfloat16, float16 or float32"},
     {"quantization", "use a checkpoint in bfloat16, float16 or float32"},
     {"add_cross_attention", "the model must be a decoder alone"},
     {"is_encoder_decoder", "the model must be a decoder alone"},
     {"pruned_heads", "every layer must have all its heads"},
     {"per_layer_config", "every layer must have the same sizes"},
     {"attention_chunk_size", "attention must be full or sliding"},
     {"num_kv_shared_layers", "every layer must have its own keys and values"},
     {"transformers_weights", "the weights must be in model.safetensors or its shards"}});

// config.json as one family reads it. Settings go by Llama's names for them.
class Settings {
 public:
  Settings(const Json& config, const Family& family)
      : config_(config),
        family_(family),
        defaults_(Json::parse(family.defaults, "config.json, by default")) {}

  // Missing only if the family has no such setting.
  Json operator[](std::string_view key) const {
    if (family_.aliases.contains(key) && !config_[key].is_missing()) return config_[key];
    if (const auto own = family_.spellings.find(key); own != family_.spellings.end()) key = own->second;
    return defaults_[key].is_missing() || config_[key].is_missing() ? defaults_[key] : config_[key];
  }

  [[nodiscard]] bool flag(std::string_view key, bool without_setting = false) const {
    const Json value = (*this)[key];
    return value.is_missing() ? without_setting : value.boolean();
  }

  [[nodiscard]] std::int64_t size_or(std::string_view key, std::int64_t max, std::int64_t derived) const {
    const Json value = (*this)[key];
    return value.is_set() ? value.integer(1, max) : derived;
  }

 private:
  const Json& config_;
  const Family& family_;
  Json defaults_;
};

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

void refuse_unimplemented(const Json& config) {
  for (const auto& [key, advice] : kUnimplemented) {
    const Json value = config[key];
    if (!value.is_truthy()) continue;
    const bool has_method = value.is_object() && value["quant_method"].is_set();
    (has_method ? value["quant_method"] : value).refuse(fmt::format("is not supported: {}", advice));
  }
  if (const Json causal = config["is_causal"]; !causal.is_missing() && !causal.boolean())
    causal.refuse("is not supported: attention must be causal");
}

Activation read_activation(const Json& value) {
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

void read_windows(Decoder& decoder, const Json& config, const Settings& settings, const Family& family) {
  const bool opt_in = family.windows == Windows::opt_in;
  const std::int64_t window =
      opt_in && !settings.flag("use_sliding_window") ? 0 : settings.size_or("sliding_window", kMaxInteger, 0);
  // transformers would apply it to the cache but not to the prompt, so there is no one result to match.
  if (const Json stray = config["sliding_window"]; family.windows == Windows::never && stray.is_truthy() &&
                                                   stray.integer(1, kMaxInteger) < decoder.max_positions)
    stray.refuse(fmt::format("is not supported for {}", family.model_type));

  std::vector<bool> slides;
  if (const Json types = config["layer_types"]; types.is_set()) {
    for (const Json& type : types.items(kMaxLayers)) {
      slides.push_back(type.string() == "sliding_attention");
      if (!slides.back() && type.string() != "full_attention")
        type.refuse("is not supported (supported: full_attention, sliding_attention)");
      if (slides.back() && window == 0) type.refuse("needs a sliding_window, and none is in use");
    }
    if (slides.size() != decoder.layers.size())
      types.refuse(fmt::format("has {} entries for {} layers", slides.size(), decoder.layers.size()));
  } else {
    const std::int64_t first =
        opt_in && window > 0 ? settings["max_window_layers"].integer(0, kMaxInteger) : 0;
    for (int index = 0; index < count_of(decoder.layers); ++index) slides.push_back(index >= first);
  }
  // A window that no position can pass is left out, so that such layers are alike.
  for (std::size_t index = 0; index < slides.size(); ++index)
    decoder.layers[index].window = slides[index] && window < decoder.max_positions ? window : 0;
}

void read_attention_scales(Decoder& decoder, const Settings& settings) {
  const double scale = settings.flag("scale_attn_weights", true) ? 1 / std::sqrt(decoder.head_size) : 1;
  const bool by_depth = settings.flag("scale_attn_by_inverse_layer_idx");
  for (int index = 0; index < count_of(decoder.layers); ++index)
    decoder.layers[index].attention_scale = static_cast<float>(by_depth ? scale / (index + 1) : scale);
}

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
  refuse_unimplemented(config);
  const Settings settings(config, family);

  Decoder decoder{.names = family.names,
                  .norm = family.norm,
                  .norm_epsilon = static_cast<float>(settings["rms_norm_eps"].number(0, 1e3)),
                  .activation = read_activation(settings["hidden_act"]),
                  .qkv_bias = settings.flag("attention_bias", family.qkv_bias),
                  .output_bias = settings.flag("attention_bias", family.output_bias),
                  .mlp_bias = settings.flag("mlp_bias", family.mlp_bias),
                  .transposed = family.transposed};
  read_sizes(decoder, settings);
  if (decoder.names.positions.empty()) {
    RopeConfig rope = read_rope(config, decoder.head_size, decoder.max_positions);
    decoder.rope = std::move(rope.rope);
    decoder.max_positions = rope.max_positions;
  }
  read_windows(decoder, config, settings, family);
  read_attention_scales(decoder, settings);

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
