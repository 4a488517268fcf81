// The settings and layouts that only some families have.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "folder.h"
#include "models/config.h"
#include "onekernel/engine.h"

namespace onekernel::test {
namespace {

Decoder decoder_of(const std::string& model_type, const std::string& settings = "") {
  return read_config(Json::parse(tiny_config(settings, model_type), "config.json")).decoder;
}

// Of six layers.
template <class Member>
Dims of_layers(Member Layer::* member, const std::string& model_type, const std::string& settings) {
  Dims result;
  for (const Layer& layer : decoder_of(model_type, R"("num_hidden_layers": 6, )" + settings).layers)
    result.push_back(layer.*member);
  return result;
}

std::string long_rope_config(const std::string& type = "longrope", const char* long_factor = "[2, 2, 4, 4]") {
  return fmt::format(R"("rope_theta": 16, "original_max_position_embeddings": 16, "rope_scaling":
                        {{"type": "{}", "short_factor": [1, 1, 1, 2], "long_factor": {}}})",
                     type, long_factor);
}

TEST(Families, EachHasItsOwnRuleForWindows) {
  const std::string on = R"("use_sliding_window": true, "sliding_window": 5, "max_window_layers": 3)";
  for (const char* family : {"gemma2", "gpt_oss"})
    EXPECT_EQ(of_layers(&Layer::window, family, on), (Dims{5, 0, 5, 0, 5, 0}));
  for (const char* family : {"phi3", "mixtral", "qwen3_moe"})
    EXPECT_EQ(of_layers(&Layer::window, family, on), Dims(6, 5));
  EXPECT_EQ(of_layers(&Layer::window, "gemma3_text", on), (Dims{5, 5, 5, 5, 5, 0}));
  EXPECT_EQ(of_layers(&Layer::window, "qwen2_moe", on), (Dims{5, 0, 5, 0, 0, 0}));
  EXPECT_EQ(of_layers(&Layer::window, "qwen3_moe", R"("sliding_window": 5)"), Dims(6, 0));
}

TEST(Families, ALayerKeepsItsRopeThoughItsWindowIsOutOfReach) {
  EXPECT_EQ(of_layers(&Layer::has_local_rope, "gemma3_text",
                      R"("sliding_window": 64, "sliding_window_pattern": 3)"),
            (Dims{1, 1, 0, 1, 1, 0}));
}

TEST(Families, LongRopeHasTwoTablesUnderEachOfItsNames) {
  for (const char* type : {"longrope", "su", "yarn"}) {
    const Rope rope = decoder_of("phi3", long_rope_config(type)).rope;
    EXPECT_EQ(rope.frequencies, (std::vector{1.0F, 0.5F, 0.25F, 0.0625F}));
    EXPECT_EQ(rope.long_frequencies, (std::vector{0.5F, 0.25F, 0.0625F, 0.03125F}));
    EXPECT_FLOAT_EQ(rope.attention_factor, std::sqrt(1.5F));
  }
}

TEST(Families, AModelHasAShortContextOnlyIfPassingItChangesSomething) {
  const auto short_context = [](const std::string& settings) {
    return Folder(tiny_config(settings, "phi3")).load_random().short_context;
  };
  EXPECT_EQ(short_context(long_rope_config()), 16);
  EXPECT_EQ(short_context(long_rope_config("longrope", "[1, 1, 1, 2]")), 0);
  EXPECT_EQ(short_context(long_rope_config() + R"(, "max_position_embeddings": 16)"), 0);
}

TEST(Families, ExpertsAreCountedUnderEitherKeyAndFallOnTheSparseLayers) {
  for (const char* family : {"mixtral", "qwen3_moe", "olmoe", "gpt_oss"})
    for (const char* count : {R"("num_experts": 9)", R"("num_local_experts": 9)"})
      EXPECT_EQ(decoder_of(family, count).mixture.experts, 9);
  const std::string sparse = R"("decoder_sparse_step": 2, "mlp_only_layers": [3, 40])";
  EXPECT_EQ(of_layers(&Layer::has_mixture, "qwen2_moe", sparse), (Dims{0, 1, 0, 0, 0, 1}));
  EXPECT_EQ(of_layers(&Layer::has_mixture, "mixtral", sparse), Dims(6, 1));
  EXPECT_EQ(of_layers(&Layer::has_mixture, "qwen3_moe", R"("num_experts": 0)"), Dims(6, 0));
}

TEST(Families, WhatOneCannotHonourIsRefusedByNameAndValue) {
  struct Case {
    std::string family;
    std::string settings;
    std::string words;
  };
  const std::vector<Case> cases = {
      {"gemma2", R"("use_bidirectional_attention": true)", "use_bidirectional_attention true"},
      {"gemma2", R"("final_logit_softcapping": 0)", "final_logit_softcapping 0"},
      {"gemma2", R"("query_pre_attn_scalar": null)", "query_pre_attn_scalar null"},
      {"gemma3_text", R"("attn_logit_softcapping": 50)", "attn_logit_softcapping 50"},
      {"gemma3_text", R"("sliding_window": null)", "sliding_window null"},
      {"gemma3_text", R"("rope_parameters": {"rope_theta": 9})", "rope_parameters.rope_theta 9"},
      {"gemma3_text", R"("rope_scaling": {"type": "linear", "factor": 8})", "rope_type is missing"},
      {"gemma3_text", R"("rope_scaling": {"rope_type": "yarn", "factor": 8})", R"(rope_type "yarn")"},
      {"gemma3_text", R"("rope_scaling": {"factor": 8}, "rope_parameters": {"full_attention": {}})",
       "conflicts with rope_scaling"},
      {"phi3", long_rope_config("linear"), R"(type "linear")"},
      {"phi3", long_rope_config("longrope", "[1, 1]"), "2 entries for 4 pairs"},
      {"phi3", long_rope_config("longrope", "[1, 1, 0, 1]"), "long_factor[2] 0"},
      {"phi3", R"("rope_scaling": {"type": "longrope", "original_max_position_embeddings": 16})",
       "conflicts with the 4096"},
      {"phi3", R"("partial_rotary_factor": 0.4)", "turns 3 columns"},
      {"phi3", R"("sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"])",
       "window on every layer"},
      {"mixtral", R"("num_experts_per_tok": 9)", "num_experts_per_tok 9"},
      {"mixtral", R"("num_local_experts": 0)", "num_local_experts 0"},
      {"mixtral", R"("num_local_experts": 40000)", "num_local_experts 40000"},
      {"olmoe", R"("num_experts": 8, "num_local_experts": 9)", "conflicts with num_experts"},
      {"olmoe", R"("sliding_window": 8)", "sliding_window 8"},
      {"qwen3_moe", R"("decoder_sparse_step": 0)", "decoder_sparse_step 0"},
      {"qwen3_moe", R"("mlp_only_layers": [-1])", "mlp_only_layers[0] -1"},
      {"gpt_oss", R"("swiglu_limit": 5)", "swiglu_limit 5"},
  };
  for (const Case& each : cases)
    EXPECT_TRUE(refuses([&] { decoder_of(each.family, each.settings); }, {"config.json: ", each.words}))
        << each.settings;
}

TEST(Families, AnExpertThatIsMissingFromThoseStoredApartIsNamed) {
  const Folder folder(tiny_config(kTinyExperts, "qwen3_moe"));
  Tensors tensors = folder.tensors();
  tensors["model.layers.0.mlp.experts.0.gate_proj.weight"] = {{8, 16}, std::vector<float>(128)};
  folder.write(tensors);
  EXPECT_TRUE(folder.is_refused({"missing", "model.layers.0.mlp.experts.0.up_proj.weight"}));
}

double root_mean_square_of(const Tensor& tensor) {
  const std::vector<float>& values = tensor.values;
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

TEST(RandomWeights, SuitStackedExpertsAndNormsThatAddOne) {
  const std::string sizes = R"("hidden_size": 256, "intermediate_size": 64, "num_experts": 8)";
  const auto size_in = [&](const char* family, const std::string& name) {
    return root_mean_square_of(Folder(tiny_config(sizes, family)).tensors().at("model.layers.0." + name));
  };
  for (const char* family : {"olmoe", "gpt_oss"}) {
    EXPECT_NEAR(size_in(family, "mlp.experts.gate_up_proj") * std::sqrt(256), 1, 0.02);
    EXPECT_NEAR(size_in(family, "mlp.experts.down_proj") * std::sqrt(64), 1, 0.02);
  }
  EXPECT_NEAR(size_in("gpt_oss", "mlp.experts.down_proj_bias"), 0.1, 0.02);
  EXPECT_NEAR(size_in("gemma2", "input_layernorm.weight"), 0.1, 0.02);
}

// How many of 256 tokens take each of the last layer's 16 experts. An even router gives each 32.
std::vector<int> expert_loads(bool is_tied) {
  const std::string settings = fmt::format(
      R"("vocab_size": 256, "max_position_embeddings": 256, "hidden_size": 256, "head_dim": 16,
         "num_hidden_layers": 12, "num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 8,
         "tie_word_embeddings": {})",
      is_tied);
  Model model = Folder(tiny_config(settings, "qwen3_moe")).load_random();
  Value route = model.graph.size() - 1;
  while (!model.graph[route].as<prim::Route>()) --route;
  model.graph.output("route", route);
  std::vector<std::int32_t> ids(256);
  std::iota(ids.begin(), ids.end(), 0);
  const Rows rows = Engine(model, {.device = Device::cpu, .threads = 1}).evaluate(ids, {"route"}).at("route");
  std::vector<int> loads(16);
  for (const std::int32_t token : ids)
    for (int choice = 0; choice < 2; ++choice)
      ++loads.at(static_cast<std::size_t>(rows.values[token * rows.columns + choice]));
  return loads;
}

TEST(RandomWeights, SpreadTokensOverTheExpertsEvenInTheLastOfManyLayers) {
  // Three deviations of a fair draw.
  for (const int load : expert_loads(false)) EXPECT_NEAR(load, 32, 16);
  // A tied table is too small for that.
  EXPECT_GT(std::ranges::max(expert_loads(true)), 64);
}

}  // namespace
}  // namespace onekernel::test
