"""A model's tensors and other state, and how a trace borrows the model without changing them."""

import contextlib
import copy
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from onekernel.frontend._facts import is_from_transformers

# Their objects are not a model's own state, and may be shared with anything.
_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "tokenizers", "torch", "transformers"}) - {
    "__main__"
}


def _replaced(value: Any, replace: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy of a module's attribute, deep enough that a forward pass cannot change the original."""
    if isinstance(value, torch.Tensor):
        return replace(value)
    if isinstance(value, dict):
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = _replaced(item, replace)
        return result
    if type(value) in (list, tuple, set):
        return type(value)(_replaced(item, replace) for item in value)
    # A config of transformers' may name kernels that no trace can look into.
    if getattr(value, "__dict__", {}).get("_attn_implementation_internal") not in (None, "eager", "sdpa"):
        value = copy.copy(value)
        value._attn_implementation_internal = "eager"
    return value


def _batch_experts(module: torch.nn.Module) -> None:
    """Of transformers' ways to run experts, this one alone neither loops over them nor sorts the tokens."""
    config = vars(module).get("config")
    if hasattr(type(module), "_apply_gate") and hasattr(config, "_experts_implementation_internal"):
        vars(module)["config"] = config = copy.copy(config)
        vars(config)["_experts_implementation_internal"] = "batched_mm"


def _helpers_in(value: Any) -> Iterator[Any]:
    """The plain objects that an attribute holds, such as a cache or a table that is filled on first use."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _helpers_in(item)
    elif isinstance(getattr(value, "__dict__", None), dict) and not isinstance(
        value, torch.nn.Module | torch.Tensor
    ):
        roots = {kind.__module__.partition(".")[0] for kind in type(value).__mro__[:-1]}
        if isinstance(value, types.SimpleNamespace) or not roots & (_LIBRARIES - {"abc", "typing"}):
            yield value


def _holders(model: torch.nn.Module) -> list[tuple[str, Any]]:
    """Each module and each of their helpers once, with its path."""
    found = {id(module): (path, module) for path, module in model.named_modules()}
    for path, module in list(found.values()):
        for name, value in vars(module).items():
            for helper in _helpers_in(value):
                found.setdefault(id(helper), (f"{path}.{name}", helper))
    return list(found.values())


@contextlib.contextmanager
def borrowed(model: torch.nn.Module, replace: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """The model in eval mode and with other tensors, until it gets all its attributes back."""
    saved = [(holder, dict(vars(holder))) for _, holder in _holders(model)]
    try:
        for holder, attributes in saved:
            vars(holder).update(_replaced(attributes, replace))
            if isinstance(holder, torch.nn.Module):
                vars(holder)["training"] = False
                _batch_experts(holder)
                if is_from_transformers(holder):  # it would look at the ids, only to warn
                    vars(holder)["warn_if_padding_and_no_attention_mask"] = lambda *_: None
        yield
    finally:
        for holder, attributes in saved:
            vars(holder).clear()
            vars(holder).update(attributes)


def tensors_of(model: torch.nn.Module) -> dict[int, tuple[str, torch.Tensor]]:
    named = [*model.named_parameters(), *model.named_buffers()]
    for path, holder in _holders(model):
        for attribute, value in vars(holder).items():
            held: list[torch.Tensor] = []
            _replaced(value, held.append)
            named += [(f"{path}.{attribute}".lstrip("."), tensor) for tensor in held]
    tensors: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in named:
        tensors.setdefault(id(tensor), (plain(name), tensor))
    return tensors


def plain(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name, flags=re.ASCII)
