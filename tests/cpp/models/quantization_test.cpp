// What a quantization_config implies, and what is refused. Python's tests compare the values with
// transformers.
#include <gmock/gmock.h>

#include "folder.h"
#include "models/module_names.h"

namespace onekernel::test {
namespace {

std::string quantised_config(const std::string& settings, const std::string& family = "llama") {
  return tiny_config(fmt::format(R"("hidden_size": 64, "intermediate_size": 96, "num_experts": 4,
      "num_experts_per_tok": 2, "quantization_config": {{{}}})",
                                 settings),
                     family);
}

std::string compressed(const std::string& format, const std::string& weights, const std::string& more = "") {
  return fmt::format(R"("quant_method": "compressed-tensors", "format": "{}", "ignore": ["lm_head"],
      "config_groups": {{"g": {{"targets": ["Linear"], "weights": {{{}}}}}}}{})",
                     format, weights, more);
}

// Those that are not plain, as "name coding group".
std::vector<std::string> implied(const std::string& settings, const std::string& family = "llama") {
  const Graph graph = Folder(quantised_config(settings, family)).load_random().graph;
  std::vector<std::string> found;
  for (Value value = 0; value < graph.size(); ++value)
    if (const auto* weight = graph[value].as<prim::Weight>();
        weight && weight->format.coding != Coding::plain)
      found.push_back(
          fmt::format("{} {} {}", weight->name, name_of(weight->format.coding), weight->format.group));
  return found;
}

TEST(Quantization, AConfigAloneGivesEachLayersMatricesItsFormat) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("quant_method": "fp8")", "fp8 256"},
      {R"("quant_method": "fp8", "weight_block_size": [128, 128])", "fp8 128"},
      {R"("quant_method": "awq", "version": "GEMM", "group_size": 96)", "int4 32"},
      {R"("quant_method": "gptq", "bits": 4, "group_size": -1)", "int4 256"},
      {R"("quant_method": "gptq", "bits": 4, "group_size": 1024)", "int4 256"},
      {compressed("naive-quantized", R"("type": "float", "strategy": "channel")"), "fp8 256"},
      {compressed("pack-quantized", R"("num_bits": 4, "group_size": 64)"), "int4 64"},
  };
  for (const auto& [settings, format] : cases)
    EXPECT_THAT(implied(settings),
                ::testing::AllOf(::testing::SizeIs(14),
                                 ::testing::Each(::testing::EndsWith("_proj.weight " + format))))
        << settings;
}

TEST(Quantization, AConfigAloneLeavesTheModulesThatItLists) {
  using ::testing::ElementsAre;
  const char* awq = R"("quant_method": "awq", "modules_to_not_convert":
      ["model.layers.*.self_attn", "layers.0", "up_proj", "mlp.gate", "*.down_proj"])";
  EXPECT_THAT(implied(awq), ElementsAre("model.layers.1.mlp.gate_proj.weight int4 128"));
  const char* gptq = R"("quant_method": "gptq", "bits": 4, "lm_head": true,
      "dynamic": {"-:.*(attn|\\.0\\.|gate|up).*": {}, "+:.*down": {"group_size": 32}})";
  EXPECT_THAT(implied(gptq),
              ElementsAre("model.layers.1.mlp.down_proj.weight int4 32", "lm_head.weight int4 128"));
  const char* mixed = R"("quant_method": "compressed-tensors", "format": "mixed-precision",
      "ignore": ["re:.*self_attn", "re:model\\.layers\\.0", "lm_head"], "config_groups": {
        "a": {"targets": ["Linear"], "weights": {"type": "float"}},
        "b": {"targets": ["re:.*w2$"], "weights": {"num_bits": 4, "group_size": 32}}})";
  EXPECT_THAT(implied(mixed, "mixtral"),
              ElementsAre("model.layers.1.block_sparse_moe.experts.gate_up_proj fp8 256",
                          "model.layers.1.block_sparse_moe.experts.down_proj int4 32"));
  EXPECT_THAT(implied(R"("quant_method": "mxfp4")", "gpt_oss"),
              ::testing::AllOf(::testing::SizeIs(4), ::testing::Each(::testing::EndsWith("_proj fp4 32"))));
}

TEST(Quantization, ActOrderPermutesEachInputOnce) {
  const auto permutes = [](const std::string& more) {
    const Folder folder(quantised_config(R"("quant_method": "gptq", "bits": 4, "desc_act": true, )" + more));
    const Graph graph = folder.load_random().graph;
    int count = 0;
    for (Value value = 0; value < graph.size(); ++value) count += graph[value].as<prim::Permute>() ? 1 : 0;
    return count;
  };
  EXPECT_EQ(permutes(R"("group_size": 32)"), 2 * 4);
  EXPECT_EQ(permutes(R"("group_size": -1)"), 0);
  EXPECT_EQ(permutes(R"("group_size": 32, "static_groups": true)"), 0);
}

TEST(Quantization, AnyOtherSchemeIsRefusedByName) {
  const std::string gptq = R"("quant_method": "gptq", "bits": 4, )";
  const std::string int4 = R"("num_bits": 4, "group_size": 32)";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("quant_method": "bitsandbytes")", R"(quant_method "bitsandbytes" is not supported)"},
      {R"("load_in_4bit": true)", "quant_method is missing"},
      {R"("quant_method": "mxfp4")", "only for gpt_oss"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", R"(fmt "e5m2")"},
      {R"("quant_method": "fp8", "weight_scale_semantics": "inverse")", "weight_scale_semantics"},
      {R"("quant_method": "fp8", "weight_block_size": [128])", "weight_block_size [128]"},
      {R"("quant_method": "fp8", "weight_block_size": [0, 128])", "weight_block_size[0] 0"},
      {R"("quant_method": "awq", "version": "gemv")", R"(version "gemv")"},
      {R"("quant_method": "awq", "backend": "llm-awq")", R"(backend "llm-awq")"},
      {R"("quant_method": "awq", "group_size": 24)", "group_size 24"},
      {R"("quant_method": "awq", "group_size": 0)", "group_size 0"},
      {R"("quant_method": "gptq", "bits": 8)", "bits 8"},
      {gptq + R"("checkpoint_format": "marlin")", R"(checkpoint_format "marlin")"},
      {gptq + R"("is_marlin_format": true)", "is_marlin_format"},
      {gptq + R"("pack_dtype": "int16")", R"(pack_dtype "int16")"},
      {gptq + R"("rotation": "hadamard")", R"(rotation "hadamard")"},
      {gptq + R"("dynamic": {".*down_proj": {"bits": 8}})", "bits 8"},
      {compressed("pack-quantized", R"("num_bits": 8)"), "num_bits 8"},
      {compressed("int-quantized", R"("num_bits": 8)"), R"(format "int-quantized")"},
      {compressed("marlin-24", int4), R"(format "marlin-24")"},
      {compressed("nvfp4-pack-quantized", R"("type": "float", "num_bits": 4)"), "nvfp4"},
      {compressed("float-quantized", R"("type": "float", "symmetric": false)"), "symmetric false"},
      {compressed("float-quantized", R"("type": "float", "strategy": "tensor_group")"), "tensor_group"},
      {compressed("pack-quantized", int4, R"(, "sparsity_config": {"format": "sparse-24-bitmask"})"),
       "sparse-24"},
      {compressed("pack-quantized", int4, R"(, "transform_config": {"config_groups": {}})"),
       "transform_config"},
  };
  for (const auto& [settings, words] : cases)
    EXPECT_TRUE(Folder(quantised_config(settings)).is_refused({"config.json: quantization_config", words}))
        << settings;
  EXPECT_TRUE(refuses([&] { implied(gptq + R"("desc_act": true, "group_size": 32)", "mixtral"); },
                      {"act-order", "experts"}));
}

bool names_the_module(const std::string& expression, const std::string& module) {
  ModuleNames names;
  names.add_expression(expression, Json::parse("{}", "config.json")["ignore"]);
  std::int64_t steps = 1'000'000;
  return names.has(module, steps);
}

TEST(ModuleNames, ExpressionsMatchAsPythonsDo) {
  const std::string module = "model.layers.12.mlp.gate_proj";
  for (const char* expression : {"", "model", ".*gate", R"(^model\.layers\.\d+\.mlp\.(?:up|gate)_proj$)",
                                 R"(.*\.(0|1[0-3])\..*?proj)", "(?!.*attn).*s?[^x]+$", R"((\w+\.)+(?=gate))"})
    EXPECT_TRUE(names_the_module(expression, module)) << expression;
  for (const char* expression : {"layers", ".*gate$", R"(model\.layers\.\d\.)", R"(.*\.1[3-9]\.)",
                                 "(?!.*mlp)", ".*proj.", "(.*.*)*(.*)*x"})
    EXPECT_FALSE(names_the_module(expression, module)) << expression;
}

TEST(ModuleNames, AnExpressionThatIsUnknownOrTooCostlyIsRefused) {
  std::string nested = ".";
  for (int depth = 0; depth < 30; ++depth) nested = fmt::format("({}|.)*", nested);
  for (const std::string& expression :
       {nested, std::string(100'000, '('), std::string("a{2}"), std::string(R"((a)\1)"),
        std::string("(?<=a)b"), std::string("[a"), std::string("a)"), std::string("*a")})
    EXPECT_TRUE(refuses([&] { names_the_module(expression, "model.layers.0"); }, {"ignore", "too complex"}));
}

}  // namespace
}  // namespace onekernel::test
