// Any run of a quantised matrix's rows, against the layouts' definitions for one element.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/util.h"
#include "folder.h"
#include "onekernel/error.h"

namespace onekernel::test {
namespace {

constexpr int kOutputs = 168;  // more than a strip of AWQ's words
constexpr int kInputs = 80;    // the last group is short
constexpr int kGroupSize = 32;
constexpr int kGroupCount = 3;
constexpr const char* kGate = "model.layers.0.mlp.gate_proj";
constexpr const char* kUp = "model.layers.0.mlp.up_proj";

// Words are random bits.
struct RandomCodes {
  std::mt19937 random{1};
  Tensors tensors;

  void add_words(const std::string& name, Dims dims) {
    Tensor& tensor = tensors[name] = {.dims = std::move(dims), .dtype = DType::int32};
    tensor.words.resize(Type{.dims = tensor.dims}.columns());
    std::ranges::generate(tensor.words, std::ref(random));
  }
  void add_scales(const std::string& name, Dims dims) {
    Tensor& tensor = tensors[name] = {std::move(dims), std::vector<float>(kOutputs * kGroupCount)};
    std::iota(tensor.values.begin(), tensor.values.end(), 1.0F);
  }
  [[nodiscard]] int nibble(const std::string& name, int word, int place) const {
    return static_cast<int>(tensors.at(name).words[word] >> 4 * place & 15);
  }
};

std::string coded_config(const std::string& settings) {
  return tiny_config(fmt::format(R"("hidden_size": {0}, "intermediate_size": {1}, "vocab_size": {1},
      "quantization_config": {{{2}}})",
                                 kInputs, kOutputs, settings));
}

// `value(row, column)` is what kGate should hold.
void expect_values(const Model& model, const std::function<float(int, int)>& value) {
  const std::string name = std::string(kGate) + ".weight";
  ASSERT_TRUE(model.weights->has_codes(name));
  EXPECT_FALSE(model.weights->has_codes("lm_head.weight"));
  CodedRows rows;
  for (const auto& [first, count] : {std::pair(0, kOutputs), {3, 2}, {13, 140}, {167, 1}, {40, 0}}) {
    model.weights->read_codes(name, first, count, rows);
    ASSERT_EQ(rows.codes.size(), count * kInputs);
    for (int i = 0; i < count * kInputs; ++i) {
      const int group = i / kInputs * kGroupCount + i % kInputs / kGroupSize;
      ASSERT_EQ((rows.codes[i] - rows.zeros.at(group)) * rows.scales.at(group),
                value(first + i / kInputs, i % kInputs));
    }
  }
  constexpr int kFirst = 9 * kInputs + 7;
  std::vector<float> values(1000);
  model.weights->read(name, kFirst, DType::float32, std::as_writable_bytes(std::span(values)));
  for (int i = 0; i < count_of(values); ++i)
    ASSERT_EQ(values[i], value((kFirst + i) / kInputs, (kFirst + i) % kInputs));
  EXPECT_THROW(model.weights->read_codes(name, kOutputs - 1, 2, rows), InternalError);
}

TEST(CodedWeights, AwqHasTheEvenOutputsFirstInAWord) {
  const Folder folder(coded_config(R"("quant_method": "awq", "group_size": 32)"));
  RandomCodes file{.tensors = folder.tensors()};
  const std::string gate = kGate;
  file.tensors.erase(gate + ".weight");
  file.add_words(gate + ".qweight", {kInputs, kOutputs / 8});
  file.add_words(gate + ".qzeros", {kGroupCount, kOutputs / 8});
  file.add_scales(gate + ".scales", {kGroupCount, kOutputs});
  folder.write(file.tensors);
  expect_values(folder.load(), [&](int row, int column) {
    const int place = row % 8 / 2 + row % 2 * 4;
    const int group = column / kGroupSize * kOutputs + row;
    return (file.nibble(gate + ".qweight", (column * kOutputs + row) / 8, place) -
            file.nibble(gate + ".qzeros", group / 8, place)) *
           file.tensors[gate + ".scales"].values[group];
  });
}

TEST(CodedWeights, ATargetKeepsItsCodesBesideADraftHeadThatBorrowsItsTable) {
  const Folder folder(coded_config(R"("quant_method": "awq", "group_size": 32)"));
  RandomCodes file{.tensors = folder.tensors()};
  file.tensors.erase("model.embed_tokens.weight");
  file.add_words("model.embed_tokens.qweight", {kInputs, kOutputs / 8});
  file.add_words("model.embed_tokens.qzeros", {kGroupCount, kOutputs / 8});
  file.add_scales("model.embed_tokens.scales", {kGroupCount, kOutputs});
  folder.write(file.tensors);
  Model target = folder.load();
  const Folder head(tiny_config(R"("hidden_size": 80, "vocab_size": 168, "draft_vocab_size": 168,
      "num_hidden_layers": 1, "eagle_aux_hidden_state_layer_ids": [1, 2])"));
  const Draft draft = load_draft(head.path(), target, {.random_weights = true});

  ASSERT_TRUE(target.weights->has_codes("model.embed_tokens.weight"));
  CodedRows rows;
  target.weights->read_codes("model.embed_tokens.weight", 0, 1, rows);
  EXPECT_EQ(rows.codes.at(1), file.nibble("model.embed_tokens.qweight", kOutputs / 8, 0));
  EXPECT_FALSE(draft.model.weights->has_codes("embed_tokens.weight"));
  EXPECT_EQ(weights_of(draft.model)["embed_tokens.weight"].values,
            weights_of(target)["model.embed_tokens.weight"].values);
}

TEST(CodedWeights, CompressedTensorsPacksItsZeroPointsAlongTheOutputs) {
  const Folder folder(coded_config(R"("quant_method": "compressed-tensors", "config_groups": {"g": {
      "targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 32, "symmetric": false}}})"));
  RandomCodes file{.tensors = folder.tensors()};
  const std::string weight = std::string(kGate) + ".weight";
  file.tensors.erase(weight);
  file.add_words(weight + "_packed", {kOutputs, kInputs / 8});
  file.add_words(weight + "_zero_point", {kOutputs / 8, kGroupCount});
  file.add_scales(weight + "_scale", {kOutputs, kGroupCount});
  folder.write(file.tensors);
  expect_values(folder.load(), [&](int row, int column) {
    const int group = column / kGroupSize;
    return (file.nibble(weight + "_packed", (row * kInputs + column) / 8, column % 8) -
            file.nibble(weight + "_zero_point", row / 8 * kGroupCount + group, row % 8)) *
           file.tensors[weight + "_scale"].values[row * kGroupCount + group];
  });
}

TEST(CodedWeights, ActOrderSortsTheColumnsAndMatricesWithOneOrderShareAPermute) {
  const Folder folder(
      coded_config(R"("quant_method": "gptq", "bits": 4, "group_size": 32, "format": "gptq_v2")"));
  RandomCodes file{.tensors = folder.tensors()};
  const std::string gate = kGate;
  const std::string up = kUp;
  std::vector<std::uint32_t> groups(kInputs);
  for (int column = 0; column < kInputs; ++column) groups[column] = column / kGroupSize;
  const std::vector<std::uint32_t> trivial = groups;
  std::ranges::shuffle(groups, file.random);
  for (const std::string& module : {gate, up}) {
    file.tensors.erase(module + ".weight");
    file.add_words(module + ".qweight", {kInputs / 8, kOutputs});
    file.add_words(module + ".qzeros", {kGroupCount, kOutputs / 8});
    file.add_scales(module + ".scales", {kGroupCount, kOutputs});
    file.tensors[module + ".g_idx"] = {.dims = {kInputs}, .dtype = DType::int32, .words = groups};
  }
  const auto orders = [&] {
    folder.write(file.tensors);
    const Model model = folder.load();
    std::vector<std::vector<float>> found;
    for (Value value = 0; value < model.graph.size(); ++value)
      if (const Node& node = model.graph[value]; node.as<prim::Permute>())
        found.push_back(weights_of(model)[model.graph[node.inputs[1]].as<prim::Weight>()->name].values);
    return found;
  };
  std::vector<float> order;
  for (std::uint32_t group = 0; group < kGroupCount; ++group)
    for (int column = 0; column < kInputs; ++column)
      if (groups[column] == group) order.push_back(static_cast<float>(column));
  EXPECT_THAT(orders(), ::testing::ElementsAre(order));
  expect_values(folder.load(), [&](int row, int served) {
    const int column = static_cast<int>(order[served]);
    const int group = static_cast<int>(groups[column]) * kOutputs + row;
    return (file.nibble(gate + ".qweight", column / 8 * kOutputs + row, column % 8) -
            file.nibble(gate + ".qzeros", group / 8, row % 8)) *
           file.tensors[gate + ".scales"].values[group];
  });

  std::ranges::reverse(file.tensors[up + ".g_idx"].words);
  EXPECT_THAT(orders(), ::testing::ElementsAre(order, ::testing::Ne(order)));
  file.tensors[up + ".g_idx"].words = trivial;
  EXPECT_THAT(orders(), ::testing::ElementsAre(order));
}

}  // namespace
}  // namespace onekernel::test
