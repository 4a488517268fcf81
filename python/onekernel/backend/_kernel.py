"""One kernel of a graph: translated and planned for each set of sizes that it meets, and called."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch.fx import Node, map_arg

from onekernel._core import dlpack, tensor
from onekernel._errors import InputError, one_line
from onekernel.backend._assemble import Work
from onekernel.backend._fallback import Fallback
from onekernel.backend._launch import Launch, Settings, allocator, launcher
from onekernel.backend._nodes import has_symbolic_layout, strides_like, value_of, written_by
from onekernel.capture import Handle, Translator, Unsupported

# How many sets of sizes a kernel keeps plans for. One that was dropped is planned again, and not compiled.
KEPT_PLANS = 64


@dataclasses.dataclass(frozen=True)
class Translation:
    graph: tensor.Graph
    tensors: list[
        tuple[tuple[int, ...], tuple[int, ...], torch.dtype]
    ]  # each output's sizes, strides and dtype
    numbers: list[tuple[int, Any]]  # the outputs that are not tensors, and their positions among all


def translate(work: Work, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> Translation:
    translator = Translator()
    values: dict[Node, Any] = dict(zip(work.numbers, numbers, strict=True))
    values |= {node: translator.input(it) for node, it in zip(work.tensors, tensors, strict=True)}
    translator.run(work.nodes, values)
    translation = Translation(translator.graph, [], [])
    for position, node in enumerate(work.outputs):
        value = values[node]
        if isinstance(value, Handle):
            strides = strides_like(value_of(node), list(value.shape))
            translator.graph.output(value.value, strides)
            translation.tensors.append((tuple(value.shape), tuple(strides), value.dtype))
        else:
            translation.numbers.append((position, value))
    return translation


def evaluate(work: Work, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
    """The same work, in PyTorch."""
    values = dict(zip(work.tensors + work.numbers, [*tensors, *numbers], strict=True))
    with torch.no_grad(), torch._C._DisableAutocast():
        for node in work.nodes:
            values[node] = node.target(*map_arg(node.args, values.get), **map_arg(node.kwargs, values.get))
    return [values[node] for node in work.outputs]


def sizes_vary(work: Work) -> bool:
    return bool(work.numbers) or any(has_symbolic_layout(value_of(node)) for node in work.tensors)


def refusal(error: Unsupported) -> Fallback:
    return Fallback("a whole kernel, at these sizes", one_line(error))


@dataclasses.dataclass(frozen=True, slots=True)
class _Planned:
    signature: dlpack.Signature
    tensors: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    numbers: list[tuple[int, Any]]
    launch: Launch | None  # none if these sizes cannot be lowered


class Kernel:
    def __init__(self, work: Work, settings: Settings, on_fallback: Callable[[list[Fallback]], None]) -> None:
        self._work = work
        self._settings = settings
        self._on_fallback = on_fallback
        traced = [value_of(node) for node in work.tensors]
        written = {it for node in work.nodes for it in written_by(node)}
        self._written = [i for i, node in enumerate(work.tensors) if node in written]
        self._varying = [i for i, it in enumerate(traced) if has_symbolic_layout(it)]
        self._foreign = [i for i, it in enumerate(traced) if it.device != work.device]
        self._sizes_vary = sizes_vary(work)
        self._allocate = allocator(work.device)
        self._constants: dict[int, Tensor] = {}
        self._plans: dict[object, _Planned] = {}
        self._planning = threading.Lock()

    def call(self, given: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        """Every call passes through here, so it does nothing in Python for each weight."""
        tensors = self._on_device(given) if self._foreign else given
        key = None
        if self._sizes_vary:
            # As text, 0.0 is not -0.0 and a NaN is itself.
            key = (repr(numbers), *[(tensors[i].shape, tensors[i].stride()) for i in self._varying])
        planned = self._plans.get(key)
        # Dynamo does not look again at a parameter whose `.data` was replaced, nor at what PyTorch computed.
        addresses = planned.signature.addresses(tensors) if planned else None
        if planned is None or addresses is None:
            planned, addresses = self._plan(key, tensors, numbers)
        if planned.launch is None:
            return evaluate(self._work, given, numbers)
        if self._written and (pairs := planned.signature.overlaps(addresses)):
            self._check_disjoint(tensors, pairs)

        outputs = []
        for sizes, strides, dtype in planned.tensors:
            output = self._allocate(sizes, strides, dtype)
            outputs.append(output)
            addresses.append(output.data_ptr())
        planned.launch(addresses)
        for position, number in planned.numbers:
            outputs.insert(position, number)
        return outputs

    def _on_device(self, given: Sequence[Tensor]) -> list[Tensor]:
        """Brings over the single numbers and constants that are on the CPU."""
        tensors, device = list(given), self._work.device
        for i in self._foreign:
            if given[i].device == device:
                continue  # another kernel's output, which PyTorch's own operator would have put on the CPU
            if self._work.tensors[i].op == "get_attr":
                if i not in self._constants:
                    self._constants[i] = given[i].to(device)
                tensors[i] = self._constants[i]
            elif given[i].dim() == 0:
                # Unlike a copy, this does not wait for the stream and can be captured.
                tensors[i] = torch.full((), given[i].item(), dtype=given[i].dtype, device=device)
            else:
                tensors[i] = given[i].to(device)
        return tensors

    def _plan(
        self, key: object, tensors: Sequence[Tensor], numbers: tuple[Any, ...]
    ) -> tuple[_Planned, tensor.Addresses]:
        with self._planning:
            planned = self._plans.get(key)
            if planned is None or planned.signature.addresses(tensors) is None:
                self._check_as_traced(tensors)
                signature = dlpack.Signature(Tensor, tensors, self._written)
                try:
                    translation = translate(self._work, tensors, numbers)
                    launch = launcher(translation.graph, self._work.device, self._sizes_vary, self._settings)
                    planned = _Planned(signature, translation.tensors, translation.numbers, launch)
                except Unsupported as error:
                    self._on_fallback([refusal(error)])
                    planned = _Planned(signature, [], [], None)
                self._plans[key] = planned
                if len(self._plans) > KEPT_PLANS:
                    del self._plans[next(iter(self._plans))]
        addresses = planned.signature.addresses(tensors)
        assert addresses is not None
        return planned, addresses

    def _check_as_traced(self, tensors: Sequence[Tensor]) -> None:
        """Other strides only need another plan, but the graph itself depends on the rest."""
        for node, found in zip(self._work.tensors, tensors, strict=True):
            traced = value_of(node)
            same_sizes = found.dim() == traced.dim() and all(
                not isinstance(want, int) or size == want
                for size, want in zip(found.shape, traced.shape, strict=True)
            )
            if not same_sizes or found.dtype != traced.dtype or found.device != self._work.device:
                raise InputError(
                    f"a tensor that was compiled as {_describe(traced)} is now {_describe(found)}, "
                    "which Dynamo did not notice: call torch.compiler.reset() after converting a module"
                )

    def _check_disjoint(self, tensors: Sequence[Tensor], pairs: list[tuple[int, int]]) -> None:
        """Spans may meet where elements do not, as the columns of one matrix do."""
        for written, other in pairs:
            a, b = tensors[written], tensors[other]
            comparable = (
                a.dtype == b.dtype and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
            )
            if not comparable or compute_overlapping_tensors([a, b], symbolic=False):
                raise InputError(
                    f"the function writes to a {_describe(a)} that may share memory with another input, "
                    "and did not when it was compiled: pass a clone, or call torch.compiler.reset() first"
                )


def _describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)} on {tensor.device}"
