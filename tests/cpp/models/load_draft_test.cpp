#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "compiler/compile.h"
#include "folder.h"
#include "support/harness.h"
#include "support/oracle.h"

namespace onekernel::test {
namespace {

constexpr const char* kHeadTable = "embed_tokens.weight";
constexpr const char* kFcInTarget = "(draft).fc.weight";

Model random_target(const std::string& settings = R"("num_hidden_layers": 12)") {
  return Folder(tiny_config(settings)).load_random();
}

std::string head_config(const std::string& settings = "") {
  return tiny_config(fmt::format(
      R"("architectures": ["LlamaForCausalLMEagle3"], "num_hidden_layers": 1, "draft_vocab_size": 4,
         "max_position_embeddings": 48{}{})",
      settings.empty() ? "" : ", ", settings));
}

std::string speculators_config(const std::string& settings) {
  return fmt::format(R"({{"architectures": ["Eagle3Speculator"], "speculators_model_type": "eagle3",
                         "draft_vocab_size": 4, "transformer_layer_config": {}, {}}})",
                     tiny_config(R"("num_hidden_layers": 1)"), settings);
}

Draft random_head(const std::string& config, Model& target) {
  return load_draft(Folder(config).path(), target, {.random_weights = true});
}

Type output_type(const Model& model, const char* name) {
  return model.graph[model.graph.outputs().at(name)].type;
}

std::vector<std::string> stage_names(const Program& program) {
  std::vector<std::string> names;
  names.reserve(program.stages.size());
  for (const Stage& stage : program.stages) names.push_back(stage.name);
  return names;
}

Tensor offsets(std::vector<std::int64_t> values) {
  return {.dims = {std::ssize(values)}, .integers = std::move(values)};
}

class DraftHeadFiles : public ::testing::Test {
 protected:
  // The published names and shapes, with values that tell the tensors apart.
  DraftHeadFiles() {
    for (const auto& [name, dims] :
         std::map<std::string, Dims>{{"fc.weight", {16, 48}},
                                     {"midlayer.hidden_norm.weight", {16}},
                                     {"midlayer.input_layernorm.weight", {16}},
                                     {"midlayer.self_attn.q_proj.weight", {16, 32}},
                                     {"midlayer.self_attn.k_proj.weight", {8, 32}},
                                     {"midlayer.self_attn.v_proj.weight", {8, 32}},
                                     {"midlayer.self_attn.o_proj.weight", {16, 16}},
                                     {"midlayer.post_attention_layernorm.weight", {16}},
                                     {"midlayer.mlp.gate_proj.weight", {24, 16}},
                                     {"midlayer.mlp.up_proj.weight", {24, 16}},
                                     {"midlayer.mlp.down_proj.weight", {16, 24}},
                                     {"norm.weight", {16}},
                                     {"lm_head.weight", {4, 16}},
                                     {"t2d", {50}}})
      add(name, dims);
    tensors_["d2t"] = offsets({3, -1, 47, 6});
  }

  void add(const std::string& name, const Dims& dims) {
    const auto value = static_cast<float>(tensors_.size());
    tensors_[name] = {dims, std::vector<float>(Type{.dims = dims}.columns(), value)};
  }

  Draft load() {
    folder_.write(tensors_);
    return load_draft(folder_.path(), target_);
  }

  ::testing::AssertionResult is_refused(const std::vector<std::string>& words) {
    const int nodes = target_.graph.size();
    const ::testing::AssertionResult result = refuses([&] { load(); }, words);
    EXPECT_EQ(target_.graph.size(), nodes) << "a refused head changed its target";
    return result;
  }

  Folder folder_{head_config()};
  Tensors tensors_;
  Model target_ = random_target();
};

TEST_F(DraftHeadFiles, GiveAModelOverTheHeadsOwnTokens) {
  const Draft draft = load();
  EXPECT_EQ(draft.token_ids, (std::vector{3, 0, 49, 9}));
  EXPECT_EQ(draft.model.vocab_size, 4);
  EXPECT_EQ(draft.model.max_positions, 48);
  EXPECT_EQ(output_type(draft.model, kLogits), (Type{DType::float32, true, {4}}));
  EXPECT_EQ(output_type(draft.model, kNextToken), (Type{DType::int32, true, {1}}));
  EXPECT_EQ(output_type(draft.model, kFeatures), output_type(target_, kFeatures));
}

TEST_F(DraftHeadFiles, ServeFcToTheTargetAndBorrowItsTable) {
  Tensors expected = weights_of(target_);
  const Tensors head = weights_of(load().model);
  for (const auto& [name, tensor] : head)
    EXPECT_EQ(tensor.values,
              (name == kHeadTable ? expected.at("model.embed_tokens.weight") : tensors_.at(name)).values);

  expected[kFcInTarget] = tensors_.at("fc.weight");
  const Tensors served = weights_of(target_);
  ASSERT_EQ(served.size(), expected.size());
  for (const auto& [name, tensor] : served) EXPECT_EQ(tensor.values, expected.at(name).values) << name;
}

TEST_F(DraftHeadFiles, MayHoldATableOfTheirOwn) {
  add(kHeadTable, {50, 16});
  EXPECT_EQ(weights_of(load().model).at(kHeadTable).values, tensors_.at(kHeadTable).values);
}

TEST_F(DraftHeadFiles, MayNumberTheirLayer) {
  Tensors renamed;
  for (const auto& [name, tensor] : tensors_)
    renamed[name.starts_with("midlayer.") ? "layers.0" + name.substr(8) : name] = tensor;
  tensors_ = renamed;
  EXPECT_TRUE(weights_of(load().model).contains("layers.0.hidden_norm.weight"));
}

TEST_F(DraftHeadFiles, NeedNoMapForTheWholeVocabulary) {
  tensors_.erase("d2t");
  EXPECT_TRUE(is_refused({"missing tensor d2t"}));
  folder_.write("config.json", head_config(R"("draft_vocab_size": null)"));
  add("lm_head.weight", {50, 16});
  const Draft draft = load();
  ASSERT_EQ(draft.token_ids.size(), 50U);
  EXPECT_EQ(draft.token_ids.back(), 49);
}

TEST_F(DraftHeadFiles, AreRefusedForAMapThatIsNotOneToOneWithinTheTarget) {
  const auto refused_with = [&](Tensor d2t, const std::vector<std::string>& words) {
    tensors_["d2t"] = std::move(d2t);
    return is_refused(words);
  };
  EXPECT_TRUE(refused_with(offsets({0, -2, 0, 0}), {"d2t[1] is -2", "outside"}));
  EXPECT_TRUE(refused_with(offsets({0, 0, 48, 0}), {"d2t[2] is 48", "vocabulary of 50"}));
  EXPECT_TRUE(refused_with(offsets({0, 0, 0, std::numeric_limits<std::int64_t>::max()}), {"d2t[3]"}));
  EXPECT_TRUE(refused_with(offsets({2, 0, 0, 0}), {"d2t[2]", "token 2"}));
  EXPECT_TRUE(refused_with(offsets({0, 0, 0}), {"d2t has shape [3]", "[4]"}));
  EXPECT_TRUE(refused_with({{4}, {0, 0, 0, 0}, DType::bfloat16}, {"d2t is BF16", "I64"}));
}

TEST_F(DraftHeadFiles, AreRefusedForTensorsThatDoNotFitTheConfig) {
  add("fc_norm.0.weight", {16});
  EXPECT_TRUE(is_refused({"unexpected tensor fc_norm.0.weight"}));
  folder_.write("config.json", head_config(R"("fc_norm": true)"));
  EXPECT_TRUE(is_refused({"missing tensor fc_norm.1.weight"}));
  add("fc.weight", {16, 32});
  EXPECT_TRUE(is_refused({"tensor fc.weight has shape [16, 32]", "[16, 48]"}));
}

TEST_F(DraftHeadFiles, NeedATableIfTheTargetsIsOfAnotherWidth) {
  target_ = random_target(R"("num_hidden_layers": 12, "hidden_size": 32)");
  folder_.write("config.json", head_config(R"("target_hidden_size": 32)"));
  add("fc.weight", {16, 96});
  EXPECT_TRUE(is_refused({kHeadTable, "[50, 16]"}));
  add(kHeadTable, {50, 16});
  load();
  EXPECT_EQ(output_type(target_, kFeatures).dims, Dims{16});
}

TEST_F(DraftHeadFiles, ThatArePickledSayHowToConvertThem) {
  folder_.write("pytorch_model.bin", "");
  EXPECT_TRUE(refuses([&] { load_draft(folder_.path(), target_); }, {"pytorch_model.bin", "save_file"}));
}

TEST(LoadDraft, AModelIsReadAsItIsAndLeavesTheTargetAlone) {
  Model target = random_target();
  const Draft draft = random_head(tiny_config(), target);
  EXPECT_EQ(to_string(draft.model.graph), to_string(Folder().load_random().graph));
  EXPECT_TRUE(draft.token_ids.empty());
  EXPECT_FALSE(target.graph.outputs().contains(kFeatures));
}

TEST(LoadDraft, AHeadIsNoModel) {
  for (const std::string& config : {head_config(), head_config(R"("architectures": ["LlamaForCausalLM"])"),
                                    speculators_config(R"("architectures": null, "draft_vocab_size": null)")})
    EXPECT_TRUE(Folder(config).is_refused({"draft head", "give it as the draft"})) << config;
}

TEST(LoadDraft, AHeadComputesInItsTargetsDtype) {
  Model target = random_target(R"("num_hidden_layers": 12, "dtype": "bfloat16")");
  const Draft draft = random_head(head_config(R"("dtype": "float16")"), target);
  EXPECT_EQ(draft.model.dtype, DType::bfloat16);
  EXPECT_EQ(output_type(draft.model, kFeatures), (Type{DType::bfloat16, true, {16}}));
  EXPECT_EQ(output_type(target, kFeatures), (Type{DType::bfloat16, true, {16}}));
  EXPECT_EQ(draft.token_ids, (std::vector{0, 1, 2, 3}));
}

TEST(LoadDraft, TheFeaturesAreFcOfTheLayersThatTheConfigNames) {
  const std::vector<std::pair<std::string, std::vector<int>>> cases = {
      {head_config(), {1, 5, 8}},
      {head_config(R"("eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 4, 11]})"), {0, 4, 11}},
      {head_config(R"("eagle_aux_hidden_state_layer_ids": [1, 5, 12])"), {0, 4, 11}},
      {speculators_config(R"("eagle_aux_hidden_state_layer_ids": null)"), {1, 5, 8}},
      {speculators_config(R"("eagle_aux_hidden_state_layer_ids": [2, 3, 7, 9])"), {1, 2, 6, 8}}};
  for (const auto& [config, layers] : cases) {
    Model target = random_target();
    random_head(config, target);
    const auto values = testing::evaluate(target.graph, *target.weights, {7}, testing::Rounding::none);
    const auto output = [&](const std::string& name) { return values[target.graph.outputs().at(name)]; };
    const std::vector<float> fc = weights_of(target).at(kFcInTarget).values;
    auto weight = fc.begin();
    for (const double feature : output(kFeatures)) {
      double sum = 0;
      for (const int layer : layers)
        for (const double value : output(fmt::format("layers.{}", layer))) sum += value * *weight++;
      EXPECT_NEAR(feature, sum, 1e-9) << config;
    }
  }
}

TEST(LoadDraft, ATargetThatDoesNotFitIsRefusedByName) {
  const auto refused = [](Model target, const std::vector<std::string>& words) {
    return refuses([&] { random_head(head_config(), target); }, words);
  };
  EXPECT_TRUE(refused(random_target(R"("num_hidden_layers": 6)"), {"6 layers", "needs 7"}));
  EXPECT_TRUE(refused(random_target(R"("hidden_size": 32)"), {"hidden_size 16", "hidden size of 32"}));
  EXPECT_TRUE(refused(random_target(R"("vocab_size": 51)"), {"vocab_size 50", "vocabulary of 51"}));
  EXPECT_TRUE(refused(Model{}, {"no output layers.0"}));
  Model target = random_target(R"("num_hidden_layers": 7)");
  random_head(head_config(), target);
  EXPECT_TRUE(refused(target, {"has a draft head already"}));
}

TEST(LoadDraft, ASettingThatIsNotImplementedIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("architectures": ["Eagle3DeepseekV2ForCausalLM"])", "Eagle3DeepseekV2ForCausalLM"},
      {R"("speculators_model_type": "dflash")", "dflash"},
      {R"("transformer_layer_config": {"model_type": "qwen3"})", "transformer_layer_config.model_type"},
      {R"("num_hidden_layers": 2)", "num_hidden_layers 2"},
      {R"("draft_vocab_size": 51)", "draft_vocab_size 51"},
      {R"("logit_scale": 0.5)", "logit_scale"},
      {R"("bias": true)", "bias true"},
      {R"("quantization_config": {"quant_method": "fp8"})", "fp8"},
      {R"("rope_scaling": {"type": "mrope"})", "mrope"},
      {R"("eagle_config": {"use_aux_hidden_state": false})", "eagle_config.use_aux_hidden_state"},
      {R"("attention_config": {"type": "mla"})", "attention_config.type"},
      {R"("attention_config": {"is_causal": false})", "attention_config.is_causal"},
      {R"("attention_config": {"qk_norm": true})", "attention_config.qk_norm"},
      {R"("residual_config": {"type": "mhc"})", "residual_config.type"},
      {R"("ffn_config": {"type": "moe"})", "ffn_config.type"},
      {R"("spec_config": {"algorithm": "peagle"})", "spec_config.algorithm"},
      {R"("spec_config": {"schema_version": 2})", "spec_config.schema_version"},
      {R"("spec_config": {"block_size": 7})", "spec_config.block_size"},
      {R"("spec_config": {"target_hidden_size": 32})", "spec_config.target_hidden_size 32"},
      {R"("fc_norm": true, "spec_config": {"fc_norm": false})", "conflicts"},
      {R"("num_aux_hidden_states": 4)", "num_aux_hidden_states"},
      {R"("eagle_aux_hidden_state_layer_ids": [0, 1, 2])", "layer_ids[0] 0"},
      {R"("eagle_aux_hidden_state_layer_ids": [3, 2, 4])", "ascending"},
      {R"("eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 2, 12]})", "target's 12 layers"},
      {R"("eagle_aux_hidden_state_layer_ids": [1, 2, 3],
          "eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 2, 3]})",
       "conflicts"}};
  Model target = random_target();
  for (const auto& [settings, word] : cases) {
    const std::string config = head_config(settings);
    EXPECT_TRUE(refuses([&] { random_head(config, target); }, {"config.json", word})) << settings;
  }
}

TEST(LoadDraft, AHeadAddsFewStagesAndLeavesTheTargetsAsTheyWere) {
  const std::string sizes = R"("vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 12288,
                               "num_attention_heads": 32, "num_key_value_heads": 8, "dtype": "bfloat16")";
  Model target = random_target(sizes + R"(, "num_hidden_layers": 7)");
  const auto program_of = [](const Model& model) {
    return compile(model.graph, testing::gpu_target(), 4).program;
  };
  const Program before = program_of(target);
  const Draft draft = random_head(head_config(sizes + R"(, "draft_vocab_size": 32000)"), target);

  const Program after = program_of(target);
  std::vector<std::string> expected = stage_names(before);
  expected.insert(expected.end(), {"features.input", "features"});
  ASSERT_EQ(stage_names(after), expected);
  for (std::size_t index = 0; index < before.stages.size(); ++index)
    EXPECT_TRUE(before.bodies[before.stages[index].body] == after.bodies[after.stages[index].body]);

  const Program head = program_of(draft.model);
  EXPECT_EQ(stage_names(head), (std::vector<std::string>{
                                   "input", "input", "layers.0.qkv", "layers.0.attention", "layers.0.output",
                                   "layers.0.gate_up", "layers.0.down", "head", "argmax.parts", "argmax"}));
  for (const Body& joined : {head.bodies[head.stages[2].body], after.bodies[after.stages.back().body]})
    EXPECT_EQ(joined.prologues[0].terms.size(), 1U);
}

}  // namespace
}  // namespace onekernel::test
