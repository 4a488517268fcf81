"""What a model says about itself, apart from its forward pass."""

import collections
import numbers
import sys
from typing import Any

import torch

from onekernel._errors import InputError

DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}

# Of a config, or of the module itself.
_CONTEXT_NAMES = [
    "max_position_embeddings",
    "max_target_positions",
    "max_seq_len",
    "max_sequence_length",
    "max_positions",
    "max_len",
    "context_length",
    "block_size",
    "n_positions",
    "n_ctx",
]


def is_from_transformers(model: torch.nn.Module) -> bool:
    modeling = sys.modules.get("transformers.modeling_utils")
    return modeling is not None and isinstance(model, modeling.PreTrainedModel)


def _settings(model: torch.nn.Module) -> list[Any]:
    """Where a setting may be, with the first place winning."""
    config = getattr(model, "config", None)
    if hasattr(config, "get_text_config"):
        return [config.get_text_config(), config]  # type: ignore[union-attr]
    return [config, model]


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def stated_context(model: torch.nn.Module) -> int | None:
    values = (getattr(place, name, None) for place in _settings(model) for name in _CONTEXT_NAMES)
    stated: int | None = next((value for value in values if type(value) is int and value > 0), None)
    for name, table in model.named_modules():
        # RoBERTa counts positions from the row after its padding's.
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            return int(table.num_embeddings - table.padding_idx - 1)
    return stated


def rope_switch(model: torch.nn.Module) -> int | None:
    """The length past which LongRoPE takes other frequencies, for the earlier tokens too."""
    rope = getattr(_settings(model)[0], "rope_parameters", None)
    if isinstance(rope, dict) and rope.get("rope_type") == "longrope":
        return rope.get("original_max_position_embeddings")
    return None


def token_ids(model: torch.nn.Module, name: str, tokenizer: object) -> list[int]:
    """`name` is "bos_token_id" or "eos_token_id"."""
    places = [getattr(model, "generation_config", None), *_settings(model), tokenizer]
    value: Any = next((found for place in places if (found := getattr(place, name, None)) is not None), [])
    ids = list(value) if isinstance(value, list | tuple) else [value]
    if not all(map(_is_integer, ids)):
        raise InputError(f"its {name} is {str(value)[:40]!r}, but must be a token id or a list of them")
    return [int(each) for each in dict.fromkeys(ids) if 0 <= each < 2**31]


def own_dtype(model: torch.nn.Module) -> torch.dtype:
    """That of most of its parameters."""
    counts: collections.Counter[torch.dtype] = collections.Counter()
    for name, parameter in model.named_parameters():
        plain = type(parameter.data) is torch.Tensor and parameter.layout == torch.strided
        if parameter.dtype not in DTYPES.values() or not plain:
            kind = str(parameter.dtype).removeprefix("torch.") if plain else "not a plain tensor"
            raise InputError(f"{name} is {kind}: parameters must be in bfloat16, float16 or float32")
        counts[parameter.dtype] += parameter.numel()
    if not counts:
        raise InputError("it has no parameters")
    return counts.most_common(1)[0][0]


def layers_of(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The list of modules that has the most parameters."""
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    return list(max(lists, key=lambda each: sum(p.numel() for p in each.parameters()), default=[]))
