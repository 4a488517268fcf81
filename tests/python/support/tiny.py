"""Tiny checkpoints, written by transformers, and ways to alter them."""

import contextlib
import json
import math
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "gpt2", "gemma2", "gemma3_text", "phi3"]
MIXTURE_FAMILIES = ["mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "gpt_oss"]

_COMMON = {"vocab_size": 256, "bos_token_id": 1, "eos_token_id": 2}
_GPT2 = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
_OTHERS = {
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
_GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 12, "sliding_window": 9}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
# The sizes that only one family has, small enough that they all matter to a short sequence.
_OWN = {
    "gemma2": _GEMMA | {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 5.0},
    "gemma3_text": _GEMMA | {"sliding_window_pattern": 2},
    "phi3": {"pad_token_id": None},
    "mixtral": _EXPERTS | {"intermediate_size": 48},
    "qwen2_moe": _EXPERTS | {"moe_intermediate_size": 48, "shared_expert_intermediate_size": 72},
    "qwen3_moe": _EXPERTS | {"moe_intermediate_size": 48},
    "olmoe": _EXPERTS | {"intermediate_size": 48},
    "gpt_oss": _EXPERTS | {"intermediate_size": 48, "head_dim": 16, "sliding_window": 9},
}

transformers.logging.disable_progress_bar()


def make_checkpoint(
    folder, family="llama", dtype="bfloat16", *, seed=0, shard_size="1GB", fused=False, **settings
):
    """Writes a model without a tokenizer into `folder`, and returns that as a Path.

    `settings` go to the family's config class. By default the model has 256 tokens, 256 positions and two
    layers of hidden size 64, and its BOS and EOS ids are 1 and 2. Experts are stored as they are published,
    or else `fused` as transformers holds them.
    """
    sizes = _GPT2 if family == "gpt2" else _OTHERS | _OWN.get(family, {})
    config = transformers.AutoConfig.for_model(family, **(_COMMON | sizes | settings))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    _initialise(model, torch.Generator().manual_seed(seed))
    # The cast also rounds RoPE's frequencies, but they are not saved.
    model.to(torch_dtype(dtype)).save_pretrained(
        folder, max_shard_size=shard_size, save_original_format=not fused
    )
    return Path(folder)


def torch_dtype(dtype):
    return getattr(torch, dtype) if isinstance(dtype, str) else dtype


@torch.no_grad()
def _initialise(model, generator):
    """Makes every part of the model matter to its logits.

    transformers' own initial weights are so small that attention is nearly uniform, and such a model picks
    the same tokens with RoPE removed.
    """
    hidden = model.config.hidden_size
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        if name.endswith("bias"):
            parameter.normal_(0, 0.3, generator=generator)
        elif parameter.ndim == 1:
            parameter.uniform_(0.5, 1.5, generator=generator)
            if "gemma" in model.config.model_type:  # whose norms add 1
                parameter -= 1
        elif isinstance(module, torch.nn.Embedding):
            parameter.normal_(0, 2 / math.sqrt(hidden), generator=generator)
        else:
            is_transposed = isinstance(module, Conv1D) or getattr(module, "is_transposed", False)
            fan_in = parameter.shape[-2 if is_transposed else -1]
            parameter.normal_(0, 1 / math.sqrt(fan_in), generator=generator)
            if "q_proj" in name or "k_proj" in name:
                parameter *= 1.4
            elif "c_attn" in name:
                parameter[:, : 2 * hidden] *= 1.4


@contextlib.contextmanager
def edit_json(folder, name="config.json"):
    """Yields the file's contents, and writes them back."""
    path = Path(folder, name)
    contents = json.loads(path.read_text())
    yield contents
    path.write_text(json.dumps(contents, indent=2))


@contextlib.contextmanager
def edit_tensors(folder):
    """Yields the tensors of model.safetensors by name, and writes them back."""
    path = Path(folder, "model.safetensors")
    # The loaded tensors are views of the file that is about to be replaced.
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, {"format": "pt"})
