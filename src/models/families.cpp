#include "models/families.h"

namespace onekernel {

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

TensorNames with_query_key_norms(TensorNames names) {
  names.query_norm = "self_attn.q_norm";
  names.key_norm = "self_attn.k_norm";
  return names;
}

const std::vector<Family>& families() {
  static const std::vector<Family> table = [] {
    std::vector<Family> all = dense_families();
    for (Family& family : mixture_families()) all.push_back(std::move(family));
    return all;
  }();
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
         "max_window_layers": 0, "layer_types": null})",
                                .names = llama_names(),
                                // t2d marks the target's tokens that the head has, which d2t says too.
                                .harmless_endings = {"rotary_emb.inv_freq", "t2d"},
                                .windows = Windows::late_layers};
  return family;
}

}  // namespace onekernel
