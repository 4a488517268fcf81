#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "folder.h"
#include "models/families.h"

namespace onekernel::test {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";
constexpr const char* kNorm = "model.norm.weight";
constexpr const char* kIndex = "model.safetensors.index.json";

bool same(const Tensors& a, const Tensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.values == y.second.values;
  });
}

TEST(LoadModel, EveryFamilyServesItsStoredWeightsAndNamesItsOutputs) {
  for (const Family& family : families()) {
    const Folder folder(tiny_config(kTinyExperts, std::string(family.model_type)));
    Tensors tensors = folder.tensors();
    for (auto& entry : tensors) entry.second.values[0] = 42;
    folder.write(tensors);
    const Model model = folder.load();
    EXPECT_EQ(model.architecture, family.architecture);
    EXPECT_TRUE(same(weights_of(model), tensors)) << family.model_type;

    const auto type_of = [&](const char* output) {
      return model.graph[model.graph.outputs().at(output)].type;
    };
    EXPECT_EQ(type_of(kLogits), (Type{DType::float32, true, {50}}));
    EXPECT_EQ(type_of(kNextToken), (Type{DType::int32, true, {1}}));
    EXPECT_EQ(type_of("layers.1").dims, Dims{16});
  }
}

TEST(LoadModel, TheDtypeIsTheOptionThenTheConfigsThenTheTensors) {
  const Folder folder;
  Tensors tensors = folder.tensors();
  folder.write(tensors);
  EXPECT_EQ(folder.load().dtype, DType::float32);
  EXPECT_EQ(folder.load({.float32_becomes = DType::float16}).dtype, DType::float16);
  for (auto& entry : tensors) entry.second.dtype = DType::bfloat16;
  folder.write(tensors);
  EXPECT_EQ(folder.load({.float32_becomes = DType::float16}).dtype, DType::bfloat16);
  folder.write("config.json", tiny_config(R"("torch_dtype": "float16")"));
  EXPECT_EQ(folder.load().dtype, DType::float16);
  folder.write("config.json", tiny_config(R"("dtype": "float64")"));
  EXPECT_TRUE(folder.is_refused({R"(dtype "float64")"}));
  EXPECT_EQ(folder.load({.dtype = DType::float32, .float32_becomes = DType::float16}).dtype, DType::float32);
}

TEST(LoadModel, GemmaInFloat32BecomesBfloat16AndNotFloat16) {
  const Folder folder(R"({"model_type": "gemma2", "dtype": "float32", "num_hidden_layers": 1})");
  EXPECT_EQ(folder.load({.float32_becomes = DType::float16, .random_weights = true}).dtype, DType::bfloat16);
  EXPECT_EQ(folder.load({.random_weights = true}).dtype, DType::float32);
}

TEST(LoadModel, EosComesFromGenerationConfig) {
  const Folder folder;
  folder.write(folder.tensors());
  EXPECT_EQ(folder.load().eos_token_ids, std::vector{2});
  folder.write("generation_config.json", R"({"eos_token_id": [5, 6]})");
  EXPECT_EQ(folder.load().eos_token_ids, (std::vector{5, 6}));
}

TEST(LoadModel, ATiedTableIsOneWeightUnlessTheHeadDiffers) {
  const Folder folder(tiny_config(R"("tie_word_embeddings": true, "vocab_size": 5000)"));
  Tensors tensors = folder.tensors();
  const auto tables = [&] {
    folder.write(tensors);
    const Tensors weights = weights_of(folder.load());
    return weights.count(kEmbedding) + weights.count(kHead);
  };
  EXPECT_EQ(tables(), 1U);
  tensors[kHead] = tensors[kEmbedding];
  EXPECT_EQ(tables(), 1U);
  tensors[kHead].values.back() += 1;
  EXPECT_EQ(tables(), 2U);
  tensors.erase(kEmbedding);
  EXPECT_EQ(tables(), 1U);
}

TEST(LoadModel, TensorsThatDoNotFitTheConfigAreRefusedByName) {
  const Folder folder;
  const auto refused_after = [&](const std::function<void(Tensors&)>& change,
                                 const std::vector<std::string>& words) {
    Tensors tensors = folder.tensors();
    change(tensors);
    folder.write(tensors);
    return folder.is_refused(words);
  };
  EXPECT_TRUE(refused_after([](Tensors& t) { t.erase(kHead); }, {"missing", kHead}));
  EXPECT_TRUE(refused_after([](Tensors& t) { t.clear(); }, {"missing", kEmbedding, "20 more"}));
  EXPECT_TRUE(
      refused_after([](Tensors& t) { t["lm_head.bias"] = t[kNorm]; }, {"unexpected", "lm_head.bias"}));
  EXPECT_TRUE(refused_after([](Tensors& t) { t["odd\\r\\n"] = t[kNorm]; }, {"unexpected", "odd"}));
  EXPECT_TRUE(refused_after([](Tensors& t) { t[kHead].dims = {16, 50}; }, {kHead, "[16, 50]", "[50, 16]"}));
  EXPECT_TRUE(refused_after([](Tensors& t) { t[kNorm].dtype = DType::int32; }, {kNorm, "I32"}));
}

TEST(LoadModel, AFolderWithoutSafetensorsSaysWhatToDo) {
  const Folder folder;
  folder.write("training_args.bin", "");
  EXPECT_TRUE(folder.is_refused({"download the model's weights"}));
  folder.write("model.gguf", "");
  EXPECT_TRUE(folder.is_refused({"model.gguf", "safetensors release"}));
  folder.write("pytorch_model.bin", "");
  EXPECT_TRUE(folder.is_refused({"pytorch_model.bin", "save_pretrained"}));
  folder.write("model-00001-of-00002.safetensors", "");
  EXPECT_TRUE(folder.is_refused({"model-00001-of-00002.safetensors", "index"}));
  std::filesystem::create_symlink("gone", folder.path() / "model.safetensors");
  EXPECT_TRUE(folder.is_refused({"model.safetensors", "No such file"}));

  EXPECT_TRUE(refuses([&] { load_model(folder.path() / "model.gguf"); }, {"model.gguf is a file"}));
  EXPECT_TRUE(refuses([&] { load_model(folder.path() / "no\nwhere"); }, {"no\\x0awhere"}));
  std::filesystem::remove(folder.path() / "config.json");
  EXPECT_TRUE(folder.is_refused({"has no config.json"}));
}

// The head is in a shard of its own, and everything else in "body".
class Shards : public ::testing::Test {
 protected:
  Shards() {
    head_.insert(body_.extract(kHead));
    folder_.write("body", safetensors_file(body_));
    folder_.write("head", safetensors_file(head_));
  }

  void place_head_in(const std::string& shard) const {
    std::string entries = fmt::format(R"("{}": "{}")", kHead, shard);
    for (const auto& entry : body_) entries += fmt::format(R"(, "{}": "body")", entry.first);
    folder_.write(kIndex, fmt::format(R"({{"metadata": {{}}, "weight_map": {{{}}}}})", entries));
  }

  Folder folder_;
  Tensors body_ = folder_.tensors();
  Tensors head_;
};

TEST_F(Shards, OnlyThoseThatTheIndexNamesAreRead) {
  place_head_in("head");
  folder_.write("consolidated.safetensors", "damaged");
  EXPECT_TRUE(same(weights_of(folder_.load()), folder_.tensors()));
}

TEST_F(Shards, ANameThatLeavesTheFolderIsRefused) {
  const std::string round_trip = fmt::format("../{}/head", folder_.path().filename().string());
  for (const std::string& name :
       {round_trip, (folder_.path() / "head").string(), std::string("head\\u0000x"), std::string()}) {
    place_head_in(name);
    EXPECT_TRUE(folder_.is_refused({kIndex, "inside the model's folder"})) << name;
  }
}

TEST_F(Shards, AnIndexThatDisagreesWithThemIsRefused) {
  place_head_in("absent");
  EXPECT_TRUE(folder_.is_refused({"absent", "missing"}));
  place_head_in("body");
  EXPECT_TRUE(folder_.is_refused({kHead, "does not hold it"}));
  place_head_in("head");
  head_[kNorm] = body_[kNorm];
  folder_.write("head", safetensors_file(head_));
  EXPECT_TRUE(folder_.is_refused({kNorm, "both body and head"}));
  folder_.write(kIndex, "{}");
  EXPECT_TRUE(folder_.is_refused({"weight_map is missing"}));
}

TEST(RandomWeights, AnElementDoesNotDependOnHowItIsRead) {
  const Model model = Folder().load_random();
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
    const std::size_t size = size_of(dtype);
    std::vector<std::byte> whole(100 * size);
    std::vector<std::byte> pieces(whole.size());
    model.weights->read(kHead, 0, dtype, whole);
    for (std::size_t first = 0, count = 1; first < 100; first += count, count += 2)
      model.weights->read(kHead, static_cast<std::int64_t>(first), dtype,
                          std::span(pieces).subspan(first * size, count * size));
    EXPECT_TRUE(whole == pieces) << name_of(dtype);
  }
}

TEST(RandomWeights, AreScaledByTheirRoleDistinctAndNeverZero) {
  const Tensors tensors = Folder(tiny_config(R"("hidden_size": 256)", "gpt2")).tensors();
  const auto root_mean_square = [&](const std::string& name) {
    const std::vector<float>& values = tensors.at("transformer.h.0." + name).values;
    double sum = 0;
    for (const double value : values) sum += value * value;
    return std::sqrt(sum / static_cast<double>(values.size()));
  };
  EXPECT_NEAR(root_mean_square("mlp.c_fc.weight") * std::sqrt(256), 1, 0.02);
  EXPECT_NEAR(root_mean_square("mlp.c_proj.weight") * std::sqrt(1024), 1, 0.02);
  EXPECT_NEAR(root_mean_square("ln_1.weight"), 1, 0.05);
  EXPECT_LT(root_mean_square("ln_1.bias"), 0.2);

  std::set<std::vector<float>> distinct;
  for (const auto& [name, tensor] : tensors) {
    EXPECT_TRUE(distinct.insert(tensor.values).second) << name;
    // Not even in float16, whose smallest value this is.
    EXPECT_TRUE(std::ranges::all_of(tensor.values, [](float value) { return std::abs(value) >= 0x1p-24F; }))
        << name;
  }
}

}  // namespace
}  // namespace onekernel::test
