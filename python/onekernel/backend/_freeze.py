"""Private copies of parameters, laid out as matmuls read them fastest."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils.weak import WeakIdKeyDictionary

from onekernel.backend._nodes import aten, base_of, has_symbolic_layout, strides_like, value_of, written_by
from onekernel.backend._places import Outside, Places
from onekernel.backend._split import anchors_of

# Each row of a packed matrix starts on a multiple of so many bytes, as wide loads and bulk copies need.
ROW_ALIGNMENT = 16

# For a matrix product, the position of its left operand. The right one follows.
_LEFT_FACTOR = {aten.mm.default: 0, aten.bmm.default: 0, aten.addmm.default: 1, aten.baddbmm.default: 1}


class FrozenWeights:
    """Graphs share the copies, which live as long as their parameters."""

    def __init__(self) -> None:
        self._copies = WeakIdKeyDictionary()  # for each parameter, its copies by their strides
        self._lock = threading.Lock()

    def clear(self) -> None:
        self._copies.clear()

    def copy_of(self, parameter: Tensor, strides: tuple[int, ...]) -> Tensor:
        with self._lock:
            copies = self._copies.setdefault(parameter, {})
            if strides not in copies:
                source = next(iter(copies.values()), parameter.detach())
                copies[strides] = source.new_empty_strided(source.shape, strides).copy_(source)
            return copies[strides]


class Frozen:
    """Calls a graph's function with copies in place of the parameters that it only reads."""

    def __init__(self, run: Callable[..., Any], graph: Graph, places: Places, weights: FrozenWeights) -> None:
        self._run = run
        self._weights = weights
        self._strides = _packed_strides(graph, places)
        self._positions: list[int] | None = None
        # Dynamo gives one graph to every instance of a module, so the key is the parameters' identities.
        self._copies: dict[tuple[int, ...], list[Tensor]] = {}

    def __call__(self, given: Sequence[Any]) -> Any:
        if self._positions is None:
            self._positions = [i for i in self._strides if isinstance(given[i], torch.nn.Parameter)]
        key = tuple([id(given[i]) for i in self._positions])
        copies = self._copies.get(key)
        if copies is None:
            copies = [self._weights.copy_of(given[i], self._strides[i]) for i in self._positions]
            self._copies[key] = copies
            for i in self._positions:
                weakref.finalize(given[i], Frozen._forget, weakref.ref(self), key)
        arguments = list(given)
        for i, copy in zip(self._positions, copies, strict=True):
            arguments[i] = copy
        return self._run(arguments)

    @staticmethod
    def _forget(reference: "weakref.ref[Frozen]", key: tuple[int, ...]) -> None:
        if frozen := reference():
            frozen._copies.pop(key, None)


def _packed_strides(graph: Graph, places: Places) -> dict[int, tuple[int, ...]]:
    """For the position of each input that could be frozen, the strides of its copy."""
    written = {base_of(it) for node in graph.nodes for it in written_by(node)}
    # PyTorch's views were traced for the strides that a tensor has. A kernel's take any.
    seen_by_pytorch = {
        anchor
        for node in graph.nodes
        if node.op == "output" or places.of[node] is Outside.pytorch
        for operand in node.all_input_nodes
        for anchor in anchors_of(operand, places)
    }
    depth_strides: dict[Node, Any] = {}
    for node in graph.nodes:
        if (left := _LEFT_FACTOR.get(node.target)) is not None:
            for factor, depth in ((node.args[left], -1), (node.args[left + 1], -2)):
                depth_strides.setdefault(base_of(factor), value_of(factor).stride(depth))

    packed = {}
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        traced = value_of(node)
        if not isinstance(traced, Tensor) or traced.layout != torch.strided:
            continue
        if node in written or has_symbolic_layout(traced):
            continue
        packed[position] = tuple(strides_like(traced, list(traced.shape)))
        stride = depth_strides.get(node)
        if traced.dim() == 2 and isinstance(stride, int) and node not in seen_by_pytorch:
            depth = 1 if traced.stride(1) == stride else 0
            step = max(ROW_ALIGNMENT // traced.element_size(), 1)
            row = -(-traced.shape[depth] // step) * step
            packed[position] = (row, 1) if depth == 1 else (1, row)
    return packed
