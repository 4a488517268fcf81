#include "models/families.h"

namespace onekernel {
namespace {

TensorNames gemma_names() {
  TensorNames names = llama_names();
  names.attention_output_norm = "post_attention_layernorm";
  names.mlp_norm = "pre_feedforward_layernorm";
  names.mlp_output_norm = "post_feedforward_layernorm";
  return names;
}

TensorNames phi_names() {
  TensorNames names = llama_names();
  names.qkv = "self_attn.qkv_proj";
  names.gate_up = "mlp.gate_up_proj";
  return names;
}

}  // namespace

std::vector<Family> dense_families() {
  return {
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
         "tie_word_embeddings": false, "sliding_window": 4096, "layer_types": null,
         "bos_token_id": 1, "eos_token_id": 2})",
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
         "max_window_layers": 28, "layer_types": null, "bos_token_id": null, "eos_token_id": null})",
       .prefix = "model.",
       .names = llama_names(),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::late_layers,
       .qkv_bias = true},

      {.model_type = "qwen3",
       .architecture = "Qwen3ForCausalLM",
       .defaults = R"({
         "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 4096,
         "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
         "num_key_value_heads": 32, "head_dim": 128, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "tie_word_embeddings": false, "attention_bias": false, "use_sliding_window": false,
         "sliding_window": 4096, "max_window_layers": 28, "layer_types": null,
         "bos_token_id": null, "eos_token_id": null})",
       .prefix = "model.",
       .names = with_query_key_norms(llama_names()),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::late_layers},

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

      {.model_type = "gemma2",
       .architecture = "Gemma2ForCausalLM",
       .defaults = R"({
         "vocab_size": 256000, "max_position_embeddings": 8192, "hidden_size": 2304,
         "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
         "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
         "rms_norm_eps": 1e-6, "tie_word_embeddings": true, "attention_bias": false, "sliding_window": 4096,
         "layer_types": null, "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
         "final_logit_softcapping": 30, "bos_token_id": 2, "eos_token_id": 1})",
       .spellings = {{"hidden_act", "hidden_activation"}},
       .prefix = "model.",
       .names = gemma_names(),
       .norm = Norm::rms_plus_one,
       .windows = Windows::in_turns,
       .scales_embedding = true,
       .outgrows_float16 = true},

      {.model_type = "gemma3_text",
       .architecture = "Gemma3ForCausalLM",
       .defaults = R"({
         "vocab_size": 262208, "max_position_embeddings": 131072, "hidden_size": 2304,
         "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
         "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
         "rms_norm_eps": 1e-6, "tie_word_embeddings": true, "attention_bias": false, "sliding_window": 4096,
         "sliding_window_pattern": 6, "layer_types": null, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
         "query_pre_attn_scalar": 256, "final_logit_softcapping": null,
         "bos_token_id": 2, "eos_token_id": 1})",
       .spellings = {{"hidden_act", "hidden_activation"}},
       .fixed = {{"attn_logit_softcapping", 0}},
       .prefix = "model.",
       .names = with_query_key_norms(gemma_names()),
       .norm = Norm::rms_plus_one,
       .windows = Windows::in_turns,
       .ropes = Ropes::by_layer_type,
       .scales_embedding = true,
       .outgrows_float16 = true},

      {.model_type = "phi3",
       .architecture = "Phi3ForCausalLM",
       .defaults = R"({
         "vocab_size": 32064, "max_position_embeddings": 4096, "hidden_size": 3072,
         "intermediate_size": 8192, "num_hidden_layers": 32, "num_attention_heads": 32,
         "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-5,
         "tie_word_embeddings": false, "sliding_window": null, "original_max_position_embeddings": 4096,
         "bos_token_id": 1, "eos_token_id": 32000})",
       .prefix = "model.",
       .names = phi_names(),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::every_layer,
       .ropes = Ropes::long_rope},
  };
}

}  // namespace onekernel
