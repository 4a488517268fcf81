#include "models/quantization_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {
namespace {

constexpr std::size_t kMaxRules = 4096;
constexpr std::size_t kMaxSchemes = 32;
// About a second of matching. Published configs take a thousandth of it.
constexpr std::int64_t kMaxMatchingSteps = 100'000'000;

constexpr const char* kLinearClass = "Linear";
constexpr const char* kTransposedClass = "Conv1D";
constexpr const char* kInterleavedClass = "(interleaved experts)";

// In lower case. The first is the default.
std::string choice_of(const Json& value, std::initializer_list<std::string_view> supported) {
  if (!value.is_set()) return std::string(*supported.begin());
  std::string text = value.string();
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (std::ranges::find(supported, text) == supported.end())
    value.refuse(fmt::format("is not supported (supported: {})", fmt::join(supported, ", ")));
  return text;
}

void refuse_if_on(const Json& settings, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys)
    if (settings[key].is_truthy()) settings[key].refuse("is not supported");
}

void require_bits(const Json& value, int bits, std::string_view method) {
  if (value.number(0, 1024) != bits)
    value.refuse(fmt::format("is not supported for {} (supported: {})", method, bits));
}

std::int64_t read_block_columns(const Json& value) {
  const std::int64_t size = value.integer(-1, kWholeAxis);
  if (size == -1) return kWholeAxis;
  if (size == 0 || size % kLeastGroup != 0)
    value.refuse(fmt::format("is not supported (supported: -1 and multiples of {})", kLeastGroup));
  return size;
}

Scheme with_blocks(Scheme scheme, const Json& sizes) {
  const std::vector<Json> both = sizes.items(2);
  if (both.size() != 2) sizes.refuse("is not a number of rows and one of columns");
  scheme.block_rows = both[0].integer(1, kWholeAxis);
  scheme.block_columns = read_block_columns(both[1]);
  return scheme;
}

ModuleNames& add_rule(QuantizationConfig& config, const Scheme& scheme, const Json& origin) {
  intern(config.schemes, scheme);
  if (config.schemes.size() > kMaxSchemes || config.rules.size() >= kMaxRules)
    origin.refuse(
        fmt::format("is past the limit of {} schemes for {} lists of modules", kMaxSchemes, kMaxRules));
  return config.rules.emplace_back(QuantizationConfig::Rule{.scheme = scheme}).targets;
}

void allow_activation_scales(QuantizationConfig& config) {
  config.unused_endings = {".input_scale",     ".input_zero_point", ".output_scale", ".output_zero_point",
                           "activation_scale", ".kv_scale",         ".prob_scale",   ".q_scale",
                           ".k_scale",         ".v_scale",          ".q_zero_point", ".k_zero_point",
                           ".v_zero_point"};
}

void read_fp8(QuantizationConfig& config, const Json& settings) {
  choice_of(settings["fmt"], {"e4m3"});
  choice_of(settings["format"], {"float8_e4m3fn"});
  choice_of(settings["scale_fmt"], {"float", "ue8m0"});
  // GPTQModel's tensors have the same names and shapes as the others', but its scales divide.
  refuse_if_on(settings, {"weight_scale_semantics", "rotation"});
  const Json blocks = settings["weight_block_size"];
  ModuleNames& targets = add_rule(config, blocks.is_set() ? with_blocks({}, blocks) : Scheme{}, settings);
  targets.add(kLinearClass);
  targets.add_list(settings["modules_to_convert"]);
  if (!blocks.is_set()) config.schemes.push_back({.block_rows = 1});
  // Without the setting, vLLM expects a scale for each tensor, and transformers these blocks.
  if (blocks.is_missing()) config.schemes.push_back({.block_rows = 128, .block_columns = 128});
  config.ignored.add_list(settings["ignored_layers"]);
  allow_activation_scales(config);
}

// GPTQModel's settings for single modules, by regular expression.
void read_overrides(QuantizationConfig& config, const Json& overrides, const Scheme& usual,
                    std::string_view method) {
  if (!overrides.is_set()) return;
  for (const auto& [key, own] : overrides.members()) {
    if (key.starts_with("-:")) {
      config.ignored.add_expression(key.substr(2), own);
      continue;
    }
    if (own["bits"].is_set()) require_bits(own["bits"], 4, method);
    refuse_if_on(own, {"format", "checkpoint_format", "pack_dtype", "adapter"});
    Scheme scheme = usual;
    if (own["group_size"].is_set()) scheme.block_columns = read_block_columns(own["group_size"]);
    if (own["desc_act"].is_set())
      scheme.reordered = usual.packing == Packing::gptq && own["desc_act"].boolean();
    add_rule(config, scheme, own).add_expression(key.substr(key.starts_with("+:") ? 2 : 0), own);
  }
}

bool is_all_symmetric(const Json& settings) {
  const Json overrides = settings["dynamic"];
  const auto is_asymmetric = [](const auto& member) {
    const Json& own = member.second;
    return own.is_object() && own["sym"].is_set() && !own["sym"].is_truthy();
  };
  return settings["sym"].is_truthy() &&
         (!overrides.is_set() || std::ranges::none_of(overrides.members(), is_asymmetric));
}

void read_int4(QuantizationConfig& config, const Json& settings, std::string_view method) {
  const bool is_gptq = method == "gptq";
  if (is_gptq || settings["bits"].is_set()) require_bits(settings["bits"], 4, method);
  choice_of(settings["pack_dtype"], {"int32"});
  refuse_if_on(settings, {"is_marlin_format", "rotation", "adapter"});
  const Json group = settings["group_size"];
  Scheme scheme{.packing = is_gptq ? Packing::gptq : Packing::awq,
                .block_rows = 1,
                .block_columns = group.is_set() ? read_block_columns(group) : 128};
  if (is_gptq) {
    const Json format = settings["checkpoint_format"].otherwise(settings["format"]);
    scheme.zeros_less_one = choice_of(format, {"gptq", "gptq_v2"}) == "gptq";
    scheme.symmetric = is_all_symmetric(settings);
    scheme.reordered = settings["desc_act"].is_truthy() && !settings["static_groups"].is_truthy();
  } else {
    for (const char* key : {"version", "checkpoint_format", "format"}) choice_of(settings[key], {"gemm"});
    if (const Json backend = settings["backend"]; backend.is_set() && backend.string() == "llm-awq")
      backend.refuse("is not supported: it has another layout than gemm");
  }
  read_overrides(config, settings["dynamic"], scheme, method);

  ModuleNames& targets = add_rule(config, scheme, settings);
  if (const Json lists = settings["modules_in_block_to_quantize"]; lists.is_truthy()) {
    for (const Json& list : lists.items(kMaxRules)) targets.add_list(list);
  } else {
    targets.add(kLinearClass);
    targets.add(kTransposedClass);
  }
}

Scheme read_compressed_scheme(const Json& weights, const Json& format) {
  const bool is_int = choice_of(weights["type"], {"int", "float"}) == "int";
  if (is_int)
    choice_of(format, {"pack-quantized", "mixed-precision"});
  else
    choice_of(format, {"float-quantized", "naive-quantized", "mixed-precision"});
  if (is_int || weights["num_bits"].is_set())
    require_bits(weights["num_bits"], is_int ? 4 : 8, is_int ? "integers" : "floats");
  refuse_if_on(weights, {"dynamic"});

  Scheme scheme{.packing = is_int ? Packing::compressed : Packing::fp8,
                .needs_zeros = weights["symmetric"].is_set() && !weights["symmetric"].boolean()};
  if (scheme.needs_zeros && !is_int) weights["symmetric"].refuse("is not supported for floats");
  if (const Json order = weights["actorder"]; order.is_truthy()) {
    // True is how "group" was first spelt.
    const std::string kind =
        order.is_string() ? choice_of(order, {"group", "dynamic", "weight", "static"}) : "group";
    scheme.reordered = kind == "group" || kind == "dynamic";
  }

  const Json group = weights["group_size"];
  const std::string strategy = weights["strategy"].is_set() || !group.is_set()
                                   ? choice_of(weights["strategy"], {"tensor", "channel", "group", "block"})
                                   : "group";
  if (strategy == "block") return with_blocks(scheme, weights["block_structure"]);
  if (strategy != "tensor") scheme.block_rows = 1;
  if (strategy == "group") scheme.block_columns = read_block_columns(group);
  return scheme;
}

void read_compressed(QuantizationConfig& config, const Json& settings) {
  refuse_if_on(settings, {"transform_config", "moe_sparsity_config"});
  // Weights that were pruned, and then stored with their zeros, are like any others.
  if (const Json format = settings["sparsity_config"]["format"]; settings["sparsity_config"].is_truthy())
    if (format.string() != "dense") format.refuse("is not supported (supported: dense)");
  if (!settings["config_groups"].is_set()) return;
  for (const auto& [name, group] : settings["config_groups"].members()) {
    if (!group["weights"].is_set()) continue;
    const Scheme scheme =
        read_compressed_scheme(group["weights"], group["format"].otherwise(settings["format"]));
    add_rule(config, scheme, group).add_list(group["targets"]);
  }
  config.ignored.add_list(settings["ignore"]);
  allow_activation_scales(config);
}

const char* class_of(const MatrixUse& use) {
  if (use.role == MatrixRole::table) return "Embedding";
  if (!use.is_transposed) return kLinearClass;
  return use.role == MatrixRole::expert ? kInterleavedClass : kTransposedClass;
}

}  // namespace

WeightFormat Scheme::format() const {
  const Coding coding = packing == Packing::fp8     ? Coding::fp8
                        : packing == Packing::mxfp4 ? Coding::fp4
                                                    : Coding::int4;
  return {coding, static_cast<int>(std::gcd(block_columns, kLargestGroup))};
}

std::optional<Json> sign_of_quantization(const Json& config) {
  // The second is where compressed-tensors first wrote it.
  for (const char* key : {"quantization_config", "compression_config"})
    if (config[key].is_truthy()) return config[key];
  return std::nullopt;
}

QuantizationConfig read_quantization_config(const Json& config, const Decoder& decoder) {
  QuantizationConfig result;
  const std::optional<Json> sign = sign_of_quantization(config);
  if (!sign) return result;
  const Json& settings = *sign;
  const Json name = settings["quant_method"];
  if (!name.is_set()) name.refuse("is missing: it must name how the checkpoint is quantised");
  const std::string method = choice_of(name, {"fp8", "awq", "gptq", "compressed-tensors", "mxfp4"});
  if (method == "compressed-tensors") {
    read_compressed(result, settings);
    return result;
  }

  result.ignored.add_list(settings["modules_to_not_convert"]);
  if (!settings["lm_head"].is_truthy()) result.ignored.add(decoder.names.head);
  if (method == "fp8") {
    read_fp8(result, settings);
  } else if (method == "mxfp4") {
    if (decoder.mixture.layout != ExpertLayout::interleaved) name.refuse("is supported only for gpt_oss");
    add_rule(result, {Packing::mxfp4, 1, 32}, settings).add(kInterleavedClass);
  } else {
    read_int4(result, settings, method);
  }
  return result;
}

FormFinder implied_forms(const QuantizationConfig& config) {
  return [&config, steps = kMaxMatchingSteps](const MatrixUse& use) mutable -> MatrixForm {
    // Makers leave routers as they are, and their configs seldom say so.
    if (config.rules.empty() || use.role == MatrixRole::router || config.ignored.has(use.module, steps))
      return {};
    const auto& rules = config.rules;
    auto rule =
        std::ranges::find_if(rules, [&](const auto& own) { return own.targets.has(use.module, steps); });
    if (rule == rules.end())
      rule =
          std::ranges::find_if(rules, [&](const auto& own) { return own.targets.has_class(class_of(use)); });
    if (rule == rules.end()) return {};
    const bool has_order = rule->scheme.reordered && rule->scheme.block_columns < use.dims.back();
    // A quantiser finds the order from the input alone.
    return {rule->scheme.format(), has_order ? fmt::format("(order).{}", use.input) : ""};
  };
}

}  // namespace onekernel
