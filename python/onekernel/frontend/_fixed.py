"""Runs nodes that do not depend on the ids in PyTorch: for a branch, or where they have no translation."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from onekernel._errors import InputError

# A mask for a long context would take gigabytes.
_MOST_ELEMENTS = 2**28


def ancestors(roots: Iterable[fx.Node]) -> list[fx.Node]:
    """With the roots, in order."""
    found = set(roots)
    waiting = list(found)
    while waiting:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting += new
    return sorted(found)


def with_values(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_meta:
        raise InputError("it needs the values of a tensor that is on the meta device")
    return tensor.detach()


class FixedValues:
    def __init__(self, tensors: list[torch.Tensor], constant: Callable[[str], torch.Tensor]) -> None:
        """`tensors` stand behind the placeholders after the first."""
        self._tensors = tensors
        self._constant = constant
        self._held: dict[fx.Node, torch.Tensor] = {}

    def held(self, node: fx.Node) -> torch.Tensor | None:
        """The model's tensor behind a placeholder or a constant. The ids have none."""
        if node.op == "get_attr":
            return self._constant(node.target)
        if not self._held:
            self._held = dict(zip(node.graph.find_nodes(op="placeholder")[1:], self._tensors, strict=True))
        return self._held.get(node)

    def uses_ids(self, node: fx.Node) -> bool:
        return any(each.op == "placeholder" and self.held(each) is None for each in ancestors([node]))

    def evaluate(self, node: fx.Node) -> Any:
        values: dict[fx.Node, Any] = {}
        for each in ancestors([node]):
            traced = each.meta.get("val")
            if isinstance(traced, torch.Tensor) and traced.untyped_storage().nbytes() > _MOST_ELEMENTS * 4:
                raise InputError("it computes too much from the positions alone: lower max_model_len")
            if each.op != "call_function":
                tensor = with_values(self.held(each))
                values[each] = tensor.to("cpu", tensor.dtype if traced is None else traced.dtype)
            elif torch.Tag.nondeterministic_seeded in getattr(each.target, "tags", ()):
                raise InputError("it draws random numbers, even in eval mode")
            else:
                args, kwargs = fx.node.map_arg((each.args, each.kwargs), values.__getitem__)
                values[each] = each.target(*args, **kwargs)
        return values[node]

    def number_in(self, node: fx.Node) -> Any:
        """While the trace is being recorded."""
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return self.evaluate(node).item()
