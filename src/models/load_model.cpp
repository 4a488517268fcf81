#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "models/checkpoint.h"
#include "models/coded_tensors.h"
#include "models/coded_weights.h"
#include "models/config.h"
#include "models/quantization_config.h"
#include "models/random_weights.h"
#include "onekernel/model.h"

namespace onekernel {
namespace {

namespace fs = std::filesystem;

void add_prefix(TensorNames& names, std::string_view prefix) {
  for (std::string* name : {&names.embedding, &names.positions, &names.layers, &names.final_norm})
    if (!name->empty()) name->insert(0, prefix);
}

// A tied table may be stored under either name or under both. Two that differ are both used, as in
// transformers: such a head was trained apart, whatever config.json says.
void tie_head(TensorNames& names, StoredTensors& tensors) {
  const auto embedding = tensors.find(names.embedding + ".weight");
  const auto head = tensors.find(names.head + ".weight");
  const auto is_stored = [&](const std::string& module) {
    return tensors.contains(module + ".weight") || has_packed_codes(tensors, module);
  };
  if (!is_stored(names.head)) {
    names.head = names.embedding;
  } else if (!is_stored(names.embedding)) {
    names.embedding = names.head;
  } else if (embedding != tensors.end() && head != tensors.end() &&
             same_values(embedding->second, head->second)) {
    tensors.erase(head);
    names.head = names.embedding;
  }
}

void find_experts(Decoder& decoder, const Family& family, const StoredTensors& tensors) {
  const auto has_module = [&](std::string_view module) {
    const std::string part = fmt::format(".{}.", module);
    return std::ranges::any_of(
        tensors, [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
  };
  TensorNames& names = decoder.names;
  if (!family.older_mixture.empty() && has_module(family.older_mixture)) names.mixture = family.older_mixture;
  if (!names.expert_gate.empty() && has_module(names.mixture + ".experts.0"))
    decoder.mixture.layout = ExpertLayout::apart;
}

RandomScales random_scales(const Decoder& decoder) {
  RandomScales scales{.norm_mean = decoder.norm == Norm::rms_plus_one ? 0.0 : 1.0};
  // Random attention adds much the same to every token, and routers would then send all to a few experts. So
  // a token's own embedding is made to outweigh the layers, unless that would scale the logits too.
  if (decoder.mixture.experts > 0 && decoder.names.embedding != decoder.names.head)
    scales.deviations[decoder.names.embedding + ".weight"] = std::sqrt(2 * decoder.layers.size());
  return scales;
}

DType choose_dtype(const LoadOptions& options, const Json& config, const StoredTensors& tensors,
                   const TensorNames& names, const Family& family) {
  if (options.dtype) return *options.dtype;
  std::optional<DType> own = stated_dtype(config);
  if (const auto embedding = tensors.find(names.embedding + ".weight"); !own && embedding != tensors.end())
    own = embedding->second.dtype;
  if (own && own != DType::float32) return *own;
  return options.float32_becomes == DType::float16 && family.outgrows_float16 ? DType::bfloat16
                                                                              : options.float32_becomes;
}

}  // namespace

Model load_model(const fs::path& folder, const LoadOptions& options) {
  const Json json = open_config(folder);
  Config config = read_config(json);
  const Family& family = *config.family;
  TensorNames& names = config.decoder.names;
  const QuantizationConfig quantization = read_quantization_config(json, config.decoder);
  const bool is_quantised = !quantization.schemes.empty();

  StoredTensors tensors;
  if (!options.random_weights) {
    require(!is_present(folder / "adapter_config.json"),
            "adapter_config.json: adapters are not supported: merge it into the weights first");
    if (const fs::path path = folder / "generation_config.json"; is_present(path))
      apply_generation_config(config, Json::read(path, kMaxConfigBytes));
    tensors = open_checkpoint(folder);
    if (!is_quantised) refuse_coded_tensors(tensors);
  } else if (is_quantised && !family.older_mixture.empty()) {
    names.mixture = family.older_mixture;  // as the config's lists of modules have it
  }
  const bool bare =
      std::ranges::any_of(tensors,
                          [&](const auto& entry) { return entry.first.starts_with(names.layers + "."); }) &&
      std::ranges::none_of(tensors,
                           [&](const auto& entry) { return entry.first.starts_with(family.prefix); });
  if (!bare) add_prefix(names, family.prefix);
  if (config.tied_head) tie_head(names, tensors);
  find_experts(config.decoder, family, tensors);

  Model model{.architecture = std::string(family.architecture),
              .dtype = choose_dtype(options, json, tensors, names, family),
              .vocab_size = config.decoder.vocab_size,
              .max_positions = config.decoder.max_positions,
              .bos_token_id = config.tokens.bos,
              .eos_token_ids = config.tokens.eos,
              .short_context = config.decoder.rope.short_context};
  require(model.dtype != DType::int32, "a model computes in bfloat16, float16 or float32, not int32");
  if (options.random_weights) {
    model.graph = build_graph(config.decoder, model.dtype, implied_forms(quantization));
    model.weights = random_weights(model.graph, random_scales(config.decoder));
    return model;
  }
  CodedWeights coded;
  model.graph = build_graph(config.decoder, model.dtype, [&](const MatrixUse& use) {
    std::optional<CodedMatrix> matrix = take_coded_matrix(tensors, use, quantization.schemes);
    return matrix ? coded.add(use.name, std::move(*matrix)) : MatrixForm{};
  });
  std::vector<std::string_view> harmless = family.harmless_endings;
  harmless.insert(harmless.end(), quantization.unused_endings.begin(), quantization.unused_endings.end());
  auto plain = stored_weights(model.graph, std::move(tensors), harmless,
                              [&](const std::string& name) { return coded.has(name); });
  model.weights = std::move(coded).beside(std::move(plain));
  return model;
}

}  // namespace onekernel
