#include "models/families.h"

namespace onekernel {
namespace {

TensorNames mixture_names() {
  TensorNames names = llama_names();
  names.mixture = "mlp";
  names.router = "gate";
  names.shared_expert = "shared_expert";
  names.shared_expert_gate = "shared_expert_gate";
  names.expert_gate = "gate_proj";
  names.expert_up = "up_proj";
  names.expert_down = "down_proj";
  return names;
}

TensorNames mixtral_names() {
  TensorNames names = mixture_names();
  names.expert_gate = "w1";
  names.expert_up = "w3";
  names.expert_down = "w2";
  return names;
}

TensorNames gpt_oss_names() {
  TensorNames names = llama_names();
  names.sinks = "self_attn.sinks";
  names.mixture = "mlp";
  names.router = "router";
  return names;
}

}  // namespace

std::vector<Family> mixture_families() {
  return {
      {.model_type = "mixtral",
       .architecture = "MixtralForCausalLM",
       .defaults = R"({
         "vocab_size": 32000, "max_position_embeddings": 131072, "hidden_size": 4096,
         "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
         "num_key_value_heads": 8, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-5,
         "tie_word_embeddings": false, "sliding_window": null, "rope_theta": 1e6, "num_experts": 8,
         "num_experts_per_tok": 2, "bos_token_id": 1, "eos_token_id": 2})",
       .prefix = "model.",
       .names = mixtral_names(),
       .older_mixture = "block_sparse_moe",
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::every_layer},

      {.model_type = "qwen2_moe",
       .architecture = "Qwen2MoeForCausalLM",
       .defaults = R"({
         "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 2048,
         "intermediate_size": 5632, "num_hidden_layers": 24, "num_attention_heads": 16,
         "num_key_value_heads": 16, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "tie_word_embeddings": false, "qkv_bias": true, "use_sliding_window": false, "sliding_window": 4096,
         "max_window_layers": 28, "layer_types": null, "num_experts": 60, "num_experts_per_tok": 4,
         "norm_topk_prob": false, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
         "decoder_sparse_step": 1, "mlp_only_layers": null, "bos_token_id": null, "eos_token_id": null})",
       .prefix = "model.",
       .names = mixture_names(),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::in_turns},

      {.model_type = "qwen3_moe",
       .architecture = "Qwen3MoeForCausalLM",
       .defaults = R"({
         "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 2048,
         "intermediate_size": 6144, "num_hidden_layers": 24, "num_attention_heads": 32,
         "num_key_value_heads": 4, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-6,
         "tie_word_embeddings": false, "attention_bias": false, "use_sliding_window": false,
         "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": false,
         "moe_intermediate_size": 768, "decoder_sparse_step": 1, "mlp_only_layers": null,
         "bos_token_id": null, "eos_token_id": null})",
       .prefix = "model.",
       .names = with_query_key_norms(mixture_names()),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .windows = Windows::every_layer},

      {.model_type = "olmoe",
       .architecture = "OlmoeForCausalLM",
       .defaults = R"({
         "vocab_size": 50304, "max_position_embeddings": 4096, "hidden_size": 2048,
         "intermediate_size": 2048, "num_hidden_layers": 16, "num_attention_heads": 16,
         "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu", "rms_norm_eps": 1e-5,
         "tie_word_embeddings": false, "attention_bias": false, "clip_qkv": null, "num_experts": 64,
         "num_experts_per_tok": 8, "norm_topk_prob": false, "bos_token_id": null, "eos_token_id": 50279})",
       .prefix = "model.",
       .names = with_query_key_norms(mixture_names()),
       .harmless_endings = {"rotary_emb.inv_freq"},
       .norms_span_heads = true},

      {.model_type = "gpt_oss",
       .architecture = "GptOssForCausalLM",
       .defaults = R"({
         "vocab_size": 201088, "max_position_embeddings": 131072, "hidden_size": 2880,
         "intermediate_size": 2880, "num_hidden_layers": 36, "num_attention_heads": 64,
         "num_key_value_heads": 8, "head_dim": 64, "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
         "attention_bias": true, "sliding_window": 128, "layer_types": null, "rope_theta": 150000,
         "rope_parameters": {
           "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096},
         "num_experts": 128, "num_experts_per_tok": 4, "bos_token_id": null, "eos_token_id": null})",
       .fixed = {{"swiglu_limit", 7}},
       .prefix = "model.",
       .names = gpt_oss_names(),
       .windows = Windows::in_turns,
       .mlp_bias = true,
       .expert_layout = ExpertLayout::interleaved},
  };
}

}  // namespace onekernel
