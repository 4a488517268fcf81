#include "folder.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "base/check.h"
#include "base/convert.h"
#include "models/safetensors.h"

namespace onekernel::test {
namespace {

std::string little_endian(std::uint64_t number) {
  std::string bytes;
  for (int byte = 0; byte < 8; ++byte) bytes += static_cast<char>(number >> (8 * byte));
  return bytes;
}

}  // namespace

std::string tiny_config(const std::string& settings, const std::string& model_type) {
  return fmt::format(R"({{"model_type": "{}", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 24,
                         "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1,
                         "max_position_embeddings": 64{}{}}})",
                     model_type, settings.empty() ? "" : ", ", settings);
}

std::string safetensors_file(const std::string& header, const std::string& data) {
  return little_endian(header.size()) + header + data;
}

std::string safetensors_file(const Tensors& tensors) {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t begin = data.size();
    data.resize(begin + tensor.values.size() * size_of(tensor.dtype));
    convert(tensor.values.data(), DType::float32, data.data() + begin, tensor.dtype,
            std::ssize(tensor.values));
    for (const std::int64_t integer : tensor.integers) data += little_endian(integer);
    for (const std::uint32_t word : tensor.words) data += little_endian(word).substr(0, 4);
    const char* format = !tensor.integers.empty()          ? "I64"
                         : tensor.dtype == DType::bfloat16 ? "BF16"
                         : tensor.dtype == DType::float16  ? "F16"
                         : tensor.dtype == DType::float32  ? "F32"
                                                           : "I32";
    header += fmt::format(R"(, "{}": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})", name, format,
                          shape_text(tensor.dims), begin, data.size());
  }
  return safetensors_file(header + "}", data);
}

Tensors weights_of(const Model& model) {
  Tensors tensors;
  for (Value value = 0; value < model.graph.size(); ++value) {
    const Node& node = model.graph[value];
    if (const auto* weight = node.as<prim::Weight>(); weight && weight->name != kCarried) {
      Tensor& tensor = tensors[weight->name] = {node.type.dims, std::vector<float>(node.type.columns())};
      model.weights->read(weight->name, 0, DType::float32, std::as_writable_bytes(std::span(tensor.values)));
    }
  }
  return tensors;
}

testing::AssertionResult refuses(const std::function<void()>& action, const std::vector<std::string>& words) {
  try {
    action();
  } catch (const InputError& error) {
    const std::string message = error.what();
    if (message.size() > 1000 || std::ranges::any_of(message, [](unsigned char c) { return c < ' '; }))
      return ::testing::AssertionFailure() << "not one short line: " << message;
    for (const std::string& word : words)
      if (message.find(word) == std::string::npos)
        return ::testing::AssertionFailure() << "no `" << word << "` in: " << message;
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "nothing was refused";
}

Folder::Folder(const std::string& config) {
  std::string name = (std::filesystem::temp_directory_path() / "onekernel-XXXXXX").string();
  ensure(::mkdtemp(name.data()) != nullptr, "cannot make {}", name);
  path_ = name;
  write("config.json", config);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void Folder::write(const std::string& name, const std::string& contents) const {
  std::ofstream(path_ / name, std::ios::binary) << contents;
}

}  // namespace onekernel::test
