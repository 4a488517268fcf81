// Model folders made on the spot.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "onekernel/model.h"

namespace onekernel::test {

struct Tensor {
  Dims dims;
  std::vector<float> values;
  DType dtype = DType::float32;
  std::vector<std::int64_t> integers;  // in place of `values`, stored as I64
  std::vector<std::uint32_t> words;    // likewise, for int32
};
using Tensors = std::map<std::string, Tensor>;

// A config.json of two small layers. `settings` are more members, and replace those of the same name.
std::string tiny_config(const std::string& settings = "", const std::string& model_type = "llama");

// Settings for it. A dense family ignores them.
inline constexpr const char* kTinyExperts = R"("num_experts": 4, "num_experts_per_tok": 2,
    "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8)";

// A safetensors file: of exactly this header and data, or of these tensors.
std::string safetensors_file(const std::string& header, const std::string& data);
std::string safetensors_file(const Tensors& tensors);

// Without kCarried, which no source has.
Tensors weights_of(const Model& model);

// Whether `action` throws an InputError of one short line that holds each of `words`.
testing::AssertionResult refuses(const std::function<void()>& action, const std::vector<std::string>& words);

// A temporary folder, which starts with a config.json.
class Folder {
 public:
  explicit Folder(const std::string& config = tiny_config());
  ~Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  void write(const std::string& name, const std::string& contents) const;
  void write(const Tensors& tensors) const { write("model.safetensors", safetensors_file(tensors)); }

  [[nodiscard]] Model load(const LoadOptions& options = {}) const { return load_model(path_, options); }
  [[nodiscard]] Model load_random() const { return load({.random_weights = true}); }
  // Every tensor that config.json calls for.
  [[nodiscard]] Tensors tensors() const { return weights_of(load_random()); }
  [[nodiscard]] testing::AssertionResult is_refused(const std::vector<std::string>& words) const {
    return refuses([&] { load_model(path_); }, words);
  }

 private:
  std::filesystem::path path_;
};

}  // namespace onekernel::test
