// What config.json says about a quantised checkpoint.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "models/decoder.h"
#include "models/json.h"
#include "models/module_names.h"

namespace onekernel {

// How a matrix's codes lie in its tensors.
enum class Packing : std::uint8_t {
  fp8,         // [outputs, inputs] bytes
  mxfp4,       // [outputs, inputs / 2] bytes, the lower nibble first
  compressed,  // [outputs, inputs / 8] words, likewise
  gptq,        // [inputs / 8, outputs] words, likewise
  awq,         // [inputs, outputs / 8] words, with the even outputs before the odd ones
};

// A block's size along an axis that it spans.
inline constexpr std::int64_t kWholeAxis = std::int64_t{1} << 30;

struct Scheme {
  Packing packing = Packing::fp8;
  // The weights that share a scale.
  std::int64_t block_rows = kWholeAxis;
  std::int64_t block_columns = kWholeAxis;
  bool needs_zeros = false;     // where the packing may leave them out
  bool zeros_less_one = false;  // GPTQ's first format
  bool symmetric = false;       // of GPTQ: every zero point is the middle code
  bool reordered = false;       // act-order: a block's columns are not neighbours

  [[nodiscard]] WeightFormat format() const;
  bool operator==(const Scheme&) const = default;
};

struct QuantizationConfig {
  struct Rule {
    ModuleNames targets;
    Scheme scheme;
  };

  // Where there are tensors, they tell which of these a matrix has, if any.
  std::vector<Scheme> schemes;
  // How the names of tensors end that only quantised activations need.
  std::vector<std::string_view> unused_endings;
  // Where there are none, these tell.
  ModuleNames ignored;
  std::vector<Rule> rules;
};

// The setting that makes a checkpoint a quantised one.
std::optional<Json> sign_of_quantization(const Json& config);

// Refuses any scheme that is not implemented. A plain checkpoint has no schemes.
QuantizationConfig read_quantization_config(const Json& config, const Decoder& decoder);

// The forms that a checkpoint with this config would have. It refers to `config`.
FormFinder implied_forms(const QuantizationConfig& config);

}  // namespace onekernel
