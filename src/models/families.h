// The built-in families. Each is one entry in the table in families.cpp.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "models/decoder.h"

namespace onekernel {

// Which layers `sliding_window` applies to, unless `layer_types` says.
enum class Windows : std::uint8_t {
  never,
  every_layer,
  opt_in,  // with `use_sliding_window`, the layers from `max_window_layers` on
};

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  // JSON: each setting that transformers reads for this family, with its default. A setting that is not
  // listed is not read. A null size is derived from the others.
  std::string_view defaults;
  // The family's own name for a setting, by Llama's name for it.
  std::map<std::string_view, std::string_view> spellings;
  // Of those, the settings that config.json may still give under Llama's name, which then wins.
  std::set<std::string_view> aliases;

  // It starts every name but the head's, except in a checkpoint that was saved without the head's wrapper.
  std::string_view prefix;
  TensorNames names;
  // How the names of buffers end that old checkpoints hold and no model reads.
  std::vector<std::string_view> harmless_endings;

  Norm norm = Norm::rms;
  Windows windows = Windows::never;
  // Biases that are there whatever the settings say.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool transposed = false;
};

const std::vector<Family>& families();

// The layer of an EAGLE-3 head, which is Llama's whatever the target is.
const Family& draft_head_family();

}  // namespace onekernel
