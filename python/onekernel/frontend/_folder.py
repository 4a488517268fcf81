"""Builds the model in a folder with transformers' own code for it, and never with the folder's."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from onekernel._core import lift
from onekernel._errors import InputError, one_line
from onekernel._files import read_json

_MOST_LAYERS = 1024
_PLAIN = "a checkpoint in bfloat16, float16 or float32"
_QUANTISED = f"only the builtin front end and its families read quantised weights, and capture needs {_PLAIN}"
_UNSUPPORTED = {
    "quantization_config": _QUANTISED,
    "compression_config": _QUANTISED,
    "quantization": f"use {_PLAIN}",
    "is_encoder_decoder": "the model must be a decoder alone",
    "transformers_weights": "the weights must be in model.safetensors or its shards",
}
# Buffers that old checkpoints hold, and that models now compute.
_HARMLESS = ("rotary_emb.inv_freq", ".masked_bias", "attention.bias", "attn.bias", ".position_ids")
# transformers would allocate what is missing before it says so.
_MOST_MISSING = 2**26


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Also keeps transformers' reports and bars off stderr, where a refusal is one line."""
    logging = transformers.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each of its checks raises what it likes
        raise InputError(f"transformers cannot {what}: {one_line(error)[:300]}") from error
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def read_config(folder: Path) -> Any:
    settings = read_json(folder / "config.json")
    family = settings.get("model_type")
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"it is not built in ({', '.join(lift.built_in_families())}), transformers "
            f"{transformers.__version__} does not know it, and a checkpoint's own code is never run"
        )
    for key, advice in _UNSUPPORTED.items():
        if settings.get(key):
            raise InputError(f"config.json: {key} is not supported: {advice}")
    for key, value in settings.items():
        if (
            "layer" in key
            and type(value) is int
            and value > _MOST_LAYERS
            and key.endswith(("layer", "layers"))
        ):
            raise InputError(f"config.json: {one_line(key)} is {value}, and the limit is {_MOST_LAYERS}")
    with _blaming("read config.json"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError("transformers has no causal language model of that type")
    return config


def without_weights(config: Any, dtype: torch.dtype | None) -> torch.nn.Module:
    """Its parameters are on the meta device, but its buffers have their values."""
    thread = threading.get_ident()

    def to_meta(_module: Any, _name: str, parameter: Any) -> Any:
        if threading.get_ident() != thread or parameter is None or parameter.is_meta:
            return None
        return torch.nn.Parameter(parameter.to("meta"), requires_grad=False)

    with (
        _blaming("build the model"),
        torch.nn.modules.module.register_module_parameter_registration_hook(to_meta),
    ):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=dtype or config.dtype, attn_implementation="eager", trust_remote_code=False
        )


def with_weights(folder: Path, config: Any, dtype: torch.dtype | None) -> torch.nn.Module:
    """On the CPU. Weights that are stored in `dtype` stay mapped from their files."""
    if (folder / "adapter_config.json").exists():
        raise InputError("adapter_config.json: adapters are not supported: merge it into the weights first")
    read_json(folder / "generation_config.json")  # transformers would pass over a damaged one
    stored = lift.stored_elements(folder)
    needed = sum(parameter.numel() for parameter in without_weights(config, dtype).parameters())
    if needed > stored + _MOST_MISSING:
        raise InputError(
            f"tensors are missing: config.json calls for {needed} weights, and there are {stored}"
        )
    with _blaming("load the weights"):
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype or "auto",
            attn_implementation="eager",
            trust_remote_code=False,
            use_safetensors=True,
            ignore_mismatched_sizes=True,  # to be told which they are
            output_loading_info=True,
        )
    for name, stored_shape, shape in sorted(found["mismatched_keys"]):
        raise InputError(
            f"tensor {name} has shape {list(stored_shape)}, but config.json implies {list(shape)}"
        )
    for name in sorted(found["missing_keys"]):
        raise InputError(f"the checkpoint is missing tensor {name}, which config.json calls for")
    for name in sorted(name for name in found["unexpected_keys"] if not name.endswith(_HARMLESS)):
        raise InputError(
            f"unexpected tensor {one_line(name)}, which the model in config.json has no place for"
        )
    return model
