#include "models/config.h"

#include <cmath>

#include "folder.h"

namespace onekernel::test {
namespace {

Config read(const std::string& text) { return read_config(Json::parse(text, "config.json")); }

Decoder decoder(const std::string& settings, const std::string& model_type = "llama") {
  return read(tiny_config(settings, model_type)).decoder;
}

Dims windows(const std::string& settings, const std::string& model_type) {
  Dims result;
  for (const Layer& layer : decoder(settings, model_type).layers) result.push_back(layer.window);
  return result;
}

TEST(Config, DefaultsDifferByFamily) {
  EXPECT_EQ(decoder("", "llama").head_size, 8);
  EXPECT_EQ(decoder("", "qwen3").head_size, 128);
  EXPECT_TRUE(decoder("", "qwen2").qkv_bias);
  EXPECT_FALSE(decoder("", "qwen2").output_bias);
  EXPECT_EQ(read(R"({"model_type": "llama"})").decoder.kv_heads, 32);
  EXPECT_EQ(read(R"({"model_type": "mistral"})").decoder.kv_heads, 8);
  EXPECT_EQ(read(R"({"model_type": "mistral"})").decoder.layers[0].window, 4096);
  EXPECT_EQ(read(R"({"model_type": "gpt2"})").decoder.mlp_size, 3072);
  EXPECT_TRUE(read(R"({"model_type": "gpt2"})").tied_head);
}

TEST(Config, NullIsNotTheSameAsMissing) {
  EXPECT_EQ(read(R"({"model_type": "mistral", "sliding_window": null})").decoder.layers[0].window, 0);
  EXPECT_EQ(read(R"({"model_type": "mistral", "num_key_value_heads": null})").decoder.kv_heads, 32);
}

TEST(Config, AFamilyReadsOnlyTheSettingsThatTransformersReadsForIt) {
  EXPECT_FALSE(decoder(R"("mlp_bias": true)", "qwen3").mlp_bias);
  EXPECT_TRUE(decoder(R"("attention_bias": false)", "qwen2").qkv_bias);
  const Decoder gpt2 = decoder(R"("n_embd": 32, "rms_norm_eps": 0.5)", "gpt2");
  EXPECT_EQ(gpt2.hidden_size, 16);  // hidden_size is an alias there, and wins
  EXPECT_EQ(gpt2.mlp_size, 64);
  EXPECT_EQ(gpt2.kv_heads, 2);
  EXPECT_EQ(gpt2.norm_epsilon, 1e-5F);
}

TEST(Config, WindowsFallOnTheLayersThatTheFamilyChooses) {
  const std::string on = R"("use_sliding_window": true, "sliding_window": 5, )";
  EXPECT_EQ(windows(R"("sliding_window": 5)", "mistral"), (Dims{5, 5}));
  EXPECT_EQ(windows(R"("sliding_window": 64)", "mistral"), (Dims{0, 0}));
  EXPECT_EQ(windows(R"("sliding_window": 5, "max_window_layers": 0)", "qwen2"), (Dims{0, 0}));
  EXPECT_EQ(windows(on + R"("max_window_layers": 1)", "qwen2"), (Dims{0, 5}));
  for (const char* family : {"qwen3", "mistral"})
    EXPECT_EQ(windows(on + R"("layer_types": ["sliding_attention", "full_attention"])", family),
              (Dims{5, 0}));
}

TEST(Config, BothGenerationsGiveTheSameRope) {
  const Rope rope =
      decoder(R"("rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 16})").rope;
  EXPECT_EQ(rope.frequencies, (std::vector{0.5F, 0.25F, 0.125F, 0.0625F}));
  for (const char* old : {R"("rope_theta": 16, "rope_scaling": {"type": "linear", "factor": 2})",
                          R"("rope_theta": 16.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0})"})
    EXPECT_EQ(decoder(old).rope.frequencies, rope.frequencies);
}

TEST(Config, YarnExtendsTheContextAndScalesAttention) {
  const Decoder yarn = decoder(R"("rope_scaling": {"type": "yarn", "factor": 4})");
  EXPECT_EQ(yarn.max_positions, 256);
  EXPECT_FLOAT_EQ(yarn.rope.attention_factor, 1 + 0.1F * std::log(4.0F));
  const char* stated =
      R"("rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 16})";
  EXPECT_EQ(decoder(stated).max_positions, 64);
}

TEST(Config, GenerationConfigOverridesTheSpecialTokensThatItSets) {
  Config config = read(tiny_config(R"("bos_token_id": 7, "eos_token_id": 8)"));
  EXPECT_EQ(config.tokens.eos, std::vector{8});
  apply_generation_config(config, Json::parse(R"({"eos_token_id": [3, 4, 3]})", "generation_config.json"));
  EXPECT_EQ(config.tokens.bos, 7);
  EXPECT_EQ(config.tokens.eos, (std::vector{3, 4}));
}

TEST(Config, SpecialTokensOutsideTheVocabularyAreLeftOut) {
  const Config config = read(tiny_config(R"("bos_token_id": 50, "eos_token_id": [-1, 49, 50])"));
  EXPECT_FALSE(config.tokens.bos.has_value());
  EXPECT_EQ(config.tokens.eos, std::vector{49});
}

TEST(Config, SettingsThatAreOffOrUnknownAreHarmless) {
  const Folder plain;
  const Folder busy(tiny_config(R"("quantization_config": null, "pruned_heads": {}, "is_causal": true,
      "partial_rotary_factor": 1.0, "rope_scaling": null, "sliding_window": null, "architectures": [],
      "hidden_size": 16.0, "anything": {"else": [1, "[[[["]})"));
  EXPECT_EQ(to_string(busy.load_random().graph), to_string(plain.load_random().graph));
}

TEST(Config, WhatCannotBeHonouredIsRefusedByNameAndValue) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "jamba", "architectures": ["JambaForCausalLM"])", R"("jamba" (JambaForCausalLM))"},
      {R"("model_type": null)", "model_type null is not a string"},
      {R"("architectures": ["LlamaForCausalLMEagle3"])", "LlamaForCausalLMEagle3"},
      {R"("quantization": {"bits": 4})", "quantization"},
      {R"("add_cross_attention": true)", "add_cross_attention true"},
      {R"("is_causal": false)", "is_causal false"},
      {R"("hidden_act": "mish")", R"(hidden_act "mish")"},
      {R"("rope_scaling": {"type": "dynamic"})", R"(rope_scaling.type "dynamic")"},
      {R"("rope_parameters": {"rope_type": "longrope"})", R"(rope_parameters.rope_type "longrope")"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor 0.5"},
      {R"("rope_parameters": {"full_attention": {}})", "rope_parameters.full_attention"},
      {R"("rope_parameters": {"rope_theta": 5e5}, "rope_scaling": {"type": "yarn", "factor": 4})",
       "conflicts"},
      {R"("rope_scaling": {"type": "llama3", "factor": 8})", "rope_scaling.low_freq_factor is missing"},
      {R"("rope_scaling": {"type": "linear", "factor": 0})", "rope_scaling.factor 0"},
      {R"("rope_scaling": {"factor": 4})", "rope_scaling.rope_type is missing"},
      {R"("rope_scaling": "yarn")", "is not an object"},
      {R"("rope_theta": -1)", "rope_theta -1"},
      {R"("sliding_window": 8)", "sliding_window 8"},
      {R"("layer_types": ["full_attention"])", "1 entries for 2 layers"},
      {R"("layer_types": ["full_attention", "linear_attention"])", R"(layer_types[1] "linear_attention")"},
      {R"("layer_types": ["sliding_attention", "full_attention"])", "needs a sliding_window"},
      {R"("hidden_size": "16")", R"(hidden_size "16")"},
      {R"("hidden_size": 16.5)", "hidden_size 16.5"},
      {R"("hidden_size": 18)", "RoPE needs an even size"},
      {R"("hidden_size": 17)", "does not divide"},
      {R"("num_attention_heads": 0)", "num_attention_heads 0"},
      {R"("num_key_value_heads": 3)", "num_key_value_heads 3"},
      {R"("num_hidden_layers": 18446744073709551615)", "num_hidden_layers 18446744073709551615"},
      {R"("vocab_size": 1e300)", "vocab_size"},
      {R"("intermediate_size": null)", "intermediate_size null"},
      {R"("rms_norm_eps": -1e-6)", "rms_norm_eps"},
      {R"("tie_word_embeddings": "false")", R"(tie_word_embeddings "false")"},
      {R"("eos_token_id": [2, "</s>"])", R"(eos_token_id[1] "</s>")"},
  };
  for (const auto& refusal : cases)
    EXPECT_TRUE(refuses([&] { decoder(refusal.first); }, {"config.json: ", refusal.second})) << refusal.first;
}

}  // namespace
}  // namespace onekernel::test
