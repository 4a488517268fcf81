"""Any causal language model of transformers at a tiny size, with weights that make faults show."""

import math

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

VOCABULARY = 128
CONTEXT = 64
WINDOW = 9
_MOST_PARAMETERS = 30_000_000


def _named(value, names):
    return dict.fromkeys(names.split(), value)


# A setting is changed only if the config has it, and if it is a number there.
_SIZES = {
    **_named(VOCABULARY, "vocab_size vocab_size_per_layer_input unpadded_vocab_size decoder_vocab_size"),
    **_named(
        CONTEXT, "max_position_embeddings n_positions n_ctx max_seq_len max_target_positions seq_length"
    ),
    **_named(64, "hidden_size n_embd d_model emb_dim embedding_dim embedding_size word_embed_proj_dim"),
    **_named(64, "d_embed embed_dim input_embedding_size output_embedding_size lru_width"),
    **_named(
        96, "intermediate_size ffn_dim n_inner d_inner dff d_ff ffn_hidden_size dim_ff intermediate_size_mlp"
    ),
    **_named(96, "decoder_ffn_dim encoder_ffn_dim dense_intermediate_size shared_intermediate_size"),
    **_named(32, "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size"),
    **_named(32, "kv_lora_rank q_lora_rank moe_shared_expert_intermediate_size"),
    **_named(2, "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers"),
    **_named(4, "num_attention_heads n_head n_heads num_heads attention_heads"),
    **_named(4, "decoder_attention_heads encoder_attention_heads"),
    **_named(2, "num_key_value_heads num_kv_heads"),
    **_named(
        16, "head_dim d_head dim_head v_head_dim qk_nope_head_dim kv_channels hidden_size_per_layer_input"
    ),
    **_named(8, "rotary_dim qk_rope_head_dim"),
    **_named(4, "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num"),
    **_named(2, "num_experts_per_tok moe_topk moe_k"),
    **_named(1, "n_group topk_group first_k_dense_replace"),
    **_named(WINDOW, "sliding_window window_size attention_window_size sliding_window_size"),
    **_named(16, "attention_chunk_size chunk_size mamba_chunk_size"),
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "decoder_start_token_id": 1,
}
_PER_LAYER = ["layer_types", "mlp_layer_types", "layers_block_type", "no_rope_layers"]

# What the rule above does not make consistent.
_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
_TWO_KINDS = ["sliding_attention", "full_attention"]
_ASSISTANT = {
    "text_config": {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "intermediate_size": 96,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
    }
}
_OWN = {
    "blt": {"encoder_hash_byte_group_vocab": 64, "cross_attn_k": 2},
    "blt_local_decoder": {"hidden_size_global": 64},
    "blt_local_encoder": {"hidden_size_global": 64},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE | {"mrope_section": [3, 3, 2]}}},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 10000.0, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 64},
    },
    "deepseek_v2": _EXPERTS,
    "dots1": _EXPERTS,
    "falcon_h1": {"mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_state": 16},
    "gemma3n_text": {
        "num_hidden_layers": 4,
        "layer_types": _TWO_KINDS * 2,
        "num_kv_shared_layers": 2,
        "intermediate_size": 96,
        "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0],
    },
    "gemma4_assistant": _ASSISTANT,
    "gemma4_unified_assistant": _ASSISTANT,
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "kimi_linear": {"num_experts_per_tok": 2, "linear_head_dim": 16, "linear_num_heads": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "longcat_flash": {"head_dim": 8},
    "mamba2": {"num_heads": 8, "n_groups": 1},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {
        "axial_pos_embds_dim": [32, 32],
        "axial_pos_shape": [8, 8],
        "local_attn_chunk_length": 8,
        "lsh_attn_chunk_length": 8,
    },
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]},
    "zaya": {"num_experts_per_tok": 1},
}


def _settings(default):
    settings = {}
    values = default.to_dict()
    for name, value in values.items():
        if name in _SIZES and type(value) is int:
            settings[name] = _SIZES[name]
        elif isinstance(part := getattr(default, name, None), transformers.PreTrainedConfig):
            settings[name] = {"model_type": part.model_type, **_settings(part)}
    if "qk_rope_head_dim" in settings:
        settings.pop("head_dim", None)
        settings["num_key_value_heads"] = 4
    for name in ("head_dim", "num_key_value_heads"):
        if values.get(name, 0) is None:
            settings[name] = _SIZES[name]
    if isinstance(values.get("eos_token_id"), list):
        settings["eos_token_id"] = 2
    # One layer of each kind.
    lists = {name: values[name] for name in _PER_LAYER if isinstance(values.get(name), list)}
    if lists:
        kinds = list(dict.fromkeys(zip(*lists.values(), strict=False)))
        kinds *= 2 if len(kinds) == 1 else 1
        settings |= {name: [kind[i] for kind in kinds] for i, name in enumerate(lists)}
        settings |= {name: len(kinds) for name in ("num_hidden_layers", "num_layers") if name in settings}
    if "is_decoder" in values:
        settings["is_decoder"] = True
    return settings | _OWN.get(default.model_type, {})


def tiny_config(family, **changes):
    kind = transformers.CONFIG_MAPPING[family]
    if kind.has_no_defaults_at_init:  # its causal model takes the config of its decoder
        kind = kind.sub_configs["decoder"]
    settings = _settings(kind()) | changes
    return kind(
        **{name: value for name, value in settings.items() if value is not ... and _can_set(kind, name)}
    )


def _can_set(kind, name):
    found = getattr(kind, name, None)
    return not isinstance(found, property) or found.fset is not None


def tiny_model(family, **changes):
    """In float32 and in eval mode."""

    def build():
        config = tiny_config(family, **changes)
        kind = getattr(transformers, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[family])
        if kind.config_class is type(getattr(config, "text_config", None)):
            config = config.text_config
        return kind._from_config(config, dtype=torch.float32, attn_implementation="eager")

    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in build().parameters())
    assert count <= _MOST_PARAMETERS, f"{family} still has {count} parameters"
    torch.manual_seed(0)
    return initialised(build())


@torch.no_grad()
def initialised(model):
    """With the usual initial weights attention is nearly uniform, and a model without RoPE passes."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        if name.endswith("bias"):
            parameter.normal_(0, 0.3, generator=generator)
        elif parameter.ndim < 2 or "norm" in type(module).__name__.lower():
            parameter.uniform_(0.5, 1.5, generator=generator)
        elif isinstance(module, torch.nn.Embedding):
            parameter.normal_(0, 2 / math.sqrt(parameter.shape[1]), generator=generator)
        else:
            fan_in = parameter.shape[0 if type(module).__name__ == "Conv1D" else -1]
            sharper = any(word in name for word in ("q_proj", "k_proj", "query", "key", "qkv", "c_attn"))
            parameter.normal_(0, (1.4 if sharper else 1) / math.sqrt(fan_in), generator=generator)
    return model.eval()
