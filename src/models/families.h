// The built-in families. Each is one entry in dense_families.cpp or mixture_families.cpp.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "models/decoder.h"

namespace onekernel {

// Which layers `sliding_window` applies to, unless `layer_types` says or `use_sliding_window` is off.
enum class Windows : std::uint8_t {
  never,
  every_layer,
  late_layers,  // those from `max_window_layers` on
  // All but each second, or each `sliding_window_pattern`-th, and only below any `max_window_layers`.
  in_turns,
};

// What `rope_parameters` may hold.
enum class Ropes : std::uint8_t {
  plain,
  long_rope,      // LongRoPE as the only scaling, and `partial_rotary_factor`
  by_layer_type,  // one for the layers with a window, and one for the others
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
  // Settings that published configs have and transformers does not read, each with the value that it computes
  // with. Any other is refused.
  std::map<std::string_view, double> fixed;

  // It starts every name but the head's, except in a checkpoint that was saved without the head's wrapper.
  std::string_view prefix;
  TensorNames names;
  std::string_view older_mixture;  // what transformers 4 calls names.mixture, if that differs
  // How the names of buffers end that old checkpoints hold and no model reads.
  std::vector<std::string_view> harmless_endings;

  Norm norm = Norm::rms;
  Windows windows = Windows::never;
  Ropes ropes = Ropes::plain;
  // Biases that are there whatever the settings say.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool transposed = false;
  bool norms_span_heads = false;
  bool scales_embedding = false;                     // by the root of the hidden size
  bool outgrows_float16 = false;                     // in its trained residuals
  ExpertLayout expert_layout = ExpertLayout::fused;  // unless a checkpoint has them apart
};

const std::vector<Family>& families();

// The two parts of that table, and the names that most entries start from.
std::vector<Family> dense_families();
std::vector<Family> mixture_families();
TensorNames llama_names();
TensorNames with_query_key_norms(TensorNames names);

// The layer of an EAGLE-3 head, which is Llama's whatever the target is.
const Family& draft_head_family();

}  // namespace onekernel
