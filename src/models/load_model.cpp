#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "models/checkpoint.h"
#include "models/config.h"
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
  if (head == tensors.end()) {
    names.head = names.embedding;
  } else if (embedding == tensors.end()) {
    names.embedding = names.head;
  } else if (same_values(embedding->second, head->second)) {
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

  StoredTensors tensors;
  if (!options.random_weights) {
    require(!is_present(folder / "adapter_config.json"),
            "adapter_config.json: adapters are not supported: merge it into the weights first");
    if (const fs::path path = folder / "generation_config.json"; is_present(path))
      apply_generation_config(config, Json::read(path, kMaxConfigBytes));
    tensors = open_checkpoint(folder);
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
  model.graph = build_graph(config.decoder, model.dtype);
  model.weights = options.random_weights
                      ? random_weights(model.graph, random_scales(config.decoder))
                      : stored_weights(model.graph, std::move(tensors), family.harmless_endings);
  return model;
}

}  // namespace onekernel
