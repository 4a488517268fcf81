"""Hands a recording to the core, as a tensor graph with a way to read its tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from onekernel import _core
from onekernel._core import lift
from onekernel._core.tensor import Element
from onekernel._errors import InputError, one_line
from onekernel.capture import Handle, Translator, why_not
from onekernel.capture._custom import CUSTOM
from onekernel.capture._handle import concat
from onekernel.capture._registry import argument
from onekernel.frontend._fixed import ancestors, with_values
from onekernel.frontend._trace import Recording

aten = torch.ops.aten
_DTYPES = {element: getattr(torch, element.name.removesuffix("ean")) for element in Element}


class _Reader:
    """Copies parts of tensors from wherever they lie, so the host never holds all of them twice."""

    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []

    def __call__(
        self,
        argument: int,
        dims: list[int],
        strides: list[int],
        offset: int,
        element: Element,
        out: memoryview,
    ) -> None:
        # The core goes by row-major indices.
        tensor = self.tensors[argument] = with_values(self.tensors[argument]).contiguous()
        part = tensor.as_strided(dims, strides, tensor.storage_offset() + offset)
        torch.frombuffer(out, dtype=_DTYPES[element]).view(dims).copy_(part)


class _Translation:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.translator = Translator()
        self.reader = _Reader()
        self.arguments: list[tuple[str, bool]] = []
        self.env: dict[fx.Node, Any] = {}
        ids = next(iter(recording.graph.nodes))
        self.env[ids] = self._input(torch.empty(ids.meta["val"].shape, device="meta"), torch.int64, "ids")
        self.using_ids = {ids}
        self.top_ks: list[tuple[int, int, int]] = []

    def _input(self, tensor: torch.Tensor, dtype: torch.dtype, name: str) -> Handle:
        self.arguments.append((name, isinstance(tensor, torch.nn.Parameter)))
        self.reader.tensors.append(tensor)
        handle = self.translator.input(torch.empty(tensor.shape, dtype=dtype, device="meta"))
        # Without strides it is like any other value, and nothing is planned in its memory.
        return Handle(self.translator.graph, handle.value, dtype)

    def add(self, node: fx.Node) -> None:
        """A node that is left out of `env` is evaluated by PyTorch, if one that uses the ids needs it."""
        if node.op != "call_function":
            tensor = self.recording.fixed.held(node)
            if tensor is not None and (dtype := node.meta.get("val", tensor).dtype) in _DTYPES.values():
                self.env[node] = self._input(tensor, dtype, self.recording.names.get(id(tensor), "constant"))
            return
        inputs = node.all_input_nodes
        if not self.using_ids.intersection(inputs):
            if all(each in self.env for each in inputs) and _why_not_in_step(node) is None:
                self.translator.run([node], self.env)
            return
        self.using_ids.add(node)
        if node.target in _OWN_RULES and (result := _OWN_RULES[node.target](self, node)) is not None:
            self.env[node] = result
        elif reason := _why_not_in_step(node):
            raise InputError(f"{_path_of(node)} calls {one_line(node.target)}, and {reason}")
        else:
            for each in inputs:
                self.handle(each)
            self.translator.run([node], self.env)

    def handle(self, node: fx.Node) -> Any:
        """A complex tensor has a last axis for its two parts."""
        if node not in self.env:
            value = self.recording.fixed.evaluate(node)
            value = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
            self.env[node] = self._input(value, value.dtype, "computed")
        self.translator.graph.set_scope(_path_of(node))
        return self.env[node]

    def same_parts(self, node: fx.Node) -> Handle:
        result: Handle = self.handle(node.args[0])
        return result

    def complex_product(self, node: fx.Node) -> Handle | None:
        """As RoPE is often written."""
        if not all(
            isinstance(each, fx.Node) and each.meta["val"].dtype == torch.complex64 for each in node.args
        ):
            return None
        (a, b), (c, d) = ([x.slice(-1, part, 1) for part in (0, 1)] for x in map(self.handle, node.args))
        return concat([a * c - b * d, a * d + b * c], -1)

    def top_k(self, node: fx.Node) -> tuple[Handle, Handle] | None:
        """The core is told its results, which it could not tell from the comparisons that give them."""
        if why_not(node) or not argument(node, "largest") or not argument(node, "k"):
            return None
        scores: Handle = self.handle(node.args[0])
        axis = argument(node, "dim")
        largest, indices = self.translator.run([node], self.env)[0]
        if not scores.shape or scores.shape[axis] == 1:  # such as the best of one group
            return scores, indices.full(0)
        if scores.is_float and axis in (-1, scores.rank - 1):
            self.top_ks.append((scores.value, largest.value, indices.value))
        return largest, indices

    def running_sum(self, node: fx.Node) -> Handle | None:
        """As a product with a triangle, which has the same form at every length."""
        x: Handle = self.handle(node.args[0])
        if x.is_float or x.rank != 2 or node.args[1] not in (1, -1):
            return None
        square = x.full(0, [x.shape[1]] * 2)
        ones = (square.positions(0) <= square.positions(1)).expand(square.shape).to(torch.float32)
        return x.to(torch.float32).matmul(ones, torch.float32).to(node.meta["val"].dtype)


_OWN_RULES: dict[Any, Callable[[_Translation, fx.Node], Any]] = {
    aten.view_as_complex.default: _Translation.same_parts,
    aten.view_as_real.default: _Translation.same_parts,
    aten.mul.Tensor: _Translation.complex_product,
    aten.cumsum.default: _Translation.running_sum,
    aten.topk.default: _Translation.top_k,
}


def _why_not_in_step(node: fx.Node) -> str | None:
    if node.target in CUSTOM:
        return "it is a custom operator, which only torch.compile can put in a kernel"
    return why_not(node)


def _path_of(node: fx.Node) -> str:
    return str(next(iter(node.meta["nn_module_stack"])))


def translate(recording: Recording, dtype: torch.dtype, *, random_weights: bool) -> lift.Trace:
    translation = _Translation(recording)
    for node in ancestors([recording.logits, *recording.layers.values()]):
        translation.add(node)
    if recording.logits not in translation.using_ids:
        raise InputError("its logits do not depend on the ids")
    env = translation.env
    return lift.Trace(
        translation.translator.graph,
        translation.arguments,
        translation.reader,
        random_weights,
        _core.DType[str(dtype).removeprefix("torch.")],
        env[recording.logits].value,
        {name: env[node].value for name, node in recording.layers.items() if node in env},
        translation.top_ks,
    )
