#include "models/families.h"

namespace onekernel {
namespace {

TensorNames llama_names() {
  return {.embedding = "embed_tokens",
          .layers = "layers",
          .final_norm = "norm",
          .head = "lm_head",
          .attention_norm = "input_layernorm",
          .query = "self_attn.q_proj",
          .key = "self_attn.k_proj",
          .value = "self_attn.v_proj",
          .output = "self_attn.o_proj",
          .mlp_norm = "post_attention_layernorm",
          .gate = "mlp.gate_proj",
          .up = "mlp.up_proj",
          .down = "mlp.down_proj"};
}

TensorNames with_head_norms(TensorNames names) {
  names.query_norm = "self_attn.q_norm";
  names.key_norm = "self_attn.k_norm";
  return names;
}

}  // namespace

const std::vector<Family>& families() {
  static const std::vector<Family> table = {
      {.model_type = "llama",
       .architecture = "LlamaForCausalLM",
       .defaults = R"({
         "vocab_size": 32000, "max_position_embeddings": 2048, "hidden_size": 4096,
         "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
         "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "tie_word_embeddings": false, "attention_bias": false, "mlp_bias": false,
         "bos_token_id": 1, "eos_token_id": 2})",
       .prefix = "model.",
       .names = llama_names(),
       .harmless_endings = {"rotary_emb.inv_freq"}},

      {.model_type = "mistral",
       .architecture = "MistralForCausalLM",
       .defaults = R"({
         "vocab_size": 32000, "max_position_embeddings": 131072, "hidden_size": 4096,
         "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
         "num_key_value_heads": 8, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "tie_word_embeddings": false, "sliding_window": 4096, "bos_token_id": 1, "eos_token_id": 2})",
       .prefix = "model.",
       .names = llama_names(),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::every_layer},

      {.model_type = "qwen2",
       .architecture = "Qwen2ForCausalLM",
       .defaults = R"({
         "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 4096,
         "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
         "num_key_value_heads": 32, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "tie_word_embeddings": false, "use_sliding_window": false, "sliding_window": 4096,
         "max_window_layers": 28, "bos_token_id": null, "eos_token_id": null})",
       .prefix = "model.",
       .names = llama_names(),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::opt_in,
       .qkv_bias = true},

      {.model_type = "qwen3",
       .architecture = "Qwen3ForCausalLM",
       .defaults = R"({
         "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 4096,
         "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
         "num_key_value_heads": 32, "head_dim": 128, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "tie_word_embeddings": false, "attention_bias": false, "use_sliding_window": false,
         "sliding_window": 4096, "max_window_layers": 28, "bos_token_id": null, "eos_token_id": null})",
       .prefix = "model.",
       .names = with_head_norms(llama_names()),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::opt_in},

      {.model_type = "gpt2",
       .architecture = "GPT2LMHeadModel",
       .defaults = R"({
         "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_inner": null, "n_layer": 12,
         "n_head": 12, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
         "tie_word_embeddings": true, "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false,
         "bos_token_id": 50256, "eos_token_id": 50256})",
       .spellings = {{"max_position_embeddings", "n_positions"},
                     {"hidden_size", "n_embd"},
                     {"intermediate_size", "n_inner"},
                     {"num_hidden_layers", "n_layer"},
                     {"num_attention_heads", "n_head"},
                     {"hidden_act", "activation_function"},
                     {"rms_norm_eps", "layer_norm_epsilon"}},
       .aliases = {"max_position_embeddings", "hidden_size", "num_hidden_layers", "num_attention_heads"},
       .prefix = "transformer.",
       .names = {.embedding = "wte",
                 .positions = "wpe",
                 .layers = "h",
                 .final_norm = "ln_f",
                 .head = "lm_head",
                 .attention_norm = "ln_1",
                 .qkv = "attn.c_attn",
                 .output = "attn.c_proj",
                 .mlp_norm = "ln_2",
                 .up = "mlp.c_fc",
                 .down = "mlp.c_proj"},
       .harmless_endings = {".attn.bias", ".attn.masked_bias"},
       .norm = Norm::layer,
       .qkv_bias = true,
       .output_bias = true,
       .mlp_bias = true,
       .transposed = true},
  };
  return table;
}

const Family& draft_head_family() {
  static const Family family = {.model_type = "llama",
                                .architecture = "LlamaForCausalLMEagle3",
                                .defaults = R"({
         "vocab_size": 32000, "max_position_embeddings": 2048, "hidden_size": 4096,
         "intermediate_size": 11008, "num_hidden_layers": 1, "num_attention_heads": 32,
         "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "attention_bias": false, "mlp_bias": false, "use_sliding_window": false, "sliding_window": null,
         "max_window_layers": 0})",
                                .names = llama_names(),
                                // t2d marks the target's tokens that the head has, which d2t says too.
                                .harmless_endings = {"rotary_emb.inv_freq", "t2d"},
                                .windows = Windows::opt_in};
  return family;
}

}  // namespace onekernel
