"""A value of a tensor graph, with the graph's primitives as methods.

Like the graph, a handle promotes nothing. A Python number beside a handle takes the handle's dtype.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import torch

from onekernel._core.tensor import Element, Graph
from onekernel._core.tensor import Function as F

# What the graph computes with.
ELEMENTS = {
    torch.bool: Element.boolean,
    torch.uint8: Element.uint8,
    torch.int8: Element.int8,
    torch.int16: Element.int16,
    torch.int32: Element.int32,
    torch.int64: Element.int64,
    torch.bfloat16: Element.bfloat16,
    torch.float16: Element.float16,
    torch.float32: Element.float32,
}
# Flash attention passes its generator's state on as uint64, which nothing reads.
STORED = {**ELEMENTS, torch.uint64: Element.int64}
_COMPARISONS = frozenset({F.equal, F.not_equal, F.less, F.less_equal})

Number: TypeAlias = bool | int | float
Operand: TypeAlias = "Handle | Number"


class Handle:
    __slots__ = ("dtype", "graph", "shape", "strides", "value")

    def __init__(
        self, graph: Graph, value: int, dtype: torch.dtype, strides: Sequence[int] | None = None
    ) -> None:
        self.graph = graph
        self.value = value
        self.dtype = dtype
        self.shape = tuple(graph.dims(value))
        # Only an input has them.
        self.strides = strides

    def __repr__(self) -> str:
        return f"Handle({self.value}, {self.dtype}, {list(self.shape)})"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def _derived(self, value: int) -> Handle:
        return self if value == self.value else Handle(self.graph, value, self.dtype)

    def full(self, number: Number, shape: Sequence[int] | None = None) -> Handle:
        return constant(self.graph, number, self.dtype, self.shape if shape is None else shape)

    def positions(self, axis: int) -> Handle:
        """Each element's index on `axis`, in a shape that broadcasts to this one."""
        return iota(self.graph, self.shape[axis], trailing=self.rank - 1 - axis % self.rank)

    def to(self, dtype: torch.dtype) -> Handle:
        if dtype == self.dtype:
            return self
        return Handle(self.graph, self.graph.cast(self.value, ELEMENTS[dtype]), dtype)

    def wide(self) -> Handle:
        """In the type that eager PyTorch computes in between roundings."""
        return self.to(widened(self.dtype))

    def apply(self, function: F, *others: Operand) -> Handle:
        return apply(function, self, *others)

    def __neg__(self) -> Handle:
        return apply(F.negate, self)

    def __add__(self, other: Operand) -> Handle:
        return apply(F.add, self, other)

    def __sub__(self, other: Operand) -> Handle:
        return apply(F.subtract, self, other)

    def __mul__(self, other: Operand) -> Handle:
        return apply(F.multiply, self, other)

    def __truediv__(self, other: Operand) -> Handle:
        """Integers round towards zero."""
        return apply(F.divide, self, other)

    def __and__(self, other: Operand) -> Handle:
        return apply(F.bit_and, self, other)

    def __or__(self, other: Operand) -> Handle:
        return apply(F.bit_or, self, other)

    def __lt__(self, other: Operand) -> Handle:
        return apply(F.less, self, other)

    def __le__(self, other: Operand) -> Handle:
        return apply(F.less_equal, self, other)

    def __gt__(self, other: Operand) -> Handle:
        return apply(F.less, other, self)

    def __ge__(self, other: Operand) -> Handle:
        return apply(F.less_equal, other, self)

    def equals(self, other: Operand) -> Handle:
        return apply(F.equal, self, other)

    def differs(self, other: Operand) -> Handle:
        return apply(F.not_equal, self, other)

    def is_nan(self) -> Handle:
        return self.differs(self) if self.is_float else constant(self.graph, False, torch.bool, self.shape)

    def reshape(self, shape: Sequence[int]) -> Handle:
        return self._derived(self.graph.reshape(self.value, shape))

    def flatten(self) -> Handle:
        return self.reshape([self.size])

    def split_axis(self, axis: int, sizes: Sequence[int]) -> Handle:
        axis %= self.rank
        return self.reshape([*self.shape[:axis], *sizes, *self.shape[axis + 1 :]])

    def merge_axes(self, first: int, count: int) -> Handle:
        end = first + count
        return self.reshape([*self.shape[:first], math.prod(self.shape[first:end]), *self.shape[end:]])

    def unsqueeze(self, axis: int, count: int = 1) -> Handle:
        axis %= self.rank + 1
        return self.reshape([*self.shape[:axis], *[1] * count, *self.shape[axis:]])

    def view(self, shape: Sequence[int], walks: Sequence[tuple[int, int]], origin: Sequence[int]) -> Handle:
        return self._derived(self.graph.view(self.value, shape, walks, origin))

    def permute(self, axes: Sequence[int]) -> Handle:
        return self._derived(self.graph.permute(self.value, axes))

    def transpose(self, a: int = -2, b: int = -1) -> Handle:
        axes = list(range(self.rank))
        axes[a], axes[b] = axes[b], axes[a]
        return self.permute(axes)

    def move_axis(self, source: int, destination: int) -> Handle:
        axes = list(range(self.rank))
        axes.insert(destination % self.rank, axes.pop(source))
        return self.permute(axes)

    def expand(self, shape: Sequence[int]) -> Handle:
        return self._derived(self.graph.expand(self.value, shape))

    def slice(self, axis: int, begin: int, count: int, step: int = 1) -> Handle:
        return self._derived(self.graph.slice(self.value, axis, begin, count, step))

    def flip(self, axis: int) -> Handle:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def pad(self, axis: int, before: int, after: int, fill: Number) -> Handle:
        """A negative amount crops."""
        axis %= self.rank
        size = self.shape[axis]
        total = before + size + after
        kept = max(size + min(before, 0) + min(after, 0), 0)
        left = min(max(before, 0), total)
        parts = [self.slice(axis, max(-before, 0), kept)]
        for place, count in ((0, left), (2, total - left - kept)):
            if count:
                parts.insert(place, self.full(fill, [*self.shape[:axis], count, *self.shape[axis + 1 :]]))
        return concat(parts, axis)

    def gather(self, *indices: Handle) -> Handle:
        return self._derived(self.graph.gather(self.value, [index.value for index in indices]))

    def scatter(self, axis: int, index: Handle, updates: Handle, combine: F | None = None) -> Handle:
        accumulates = combine in (F.add, F.multiply) and updates.shape[axis] > 1
        if accumulates and self.dtype != widened(self.dtype):
            # Rounded after every update, a count in bfloat16 would stop at 256.
            return self.wide().scatter(axis, index, updates.wide(), combine).to(self.dtype)
        return self._derived(self.graph.scatter(self.value, axis, index.value, updates.value, combine))

    def replace_slice(self, axis: int, begin: int, step: int, part: Handle) -> Handle:
        return self._derived(self.graph.replace_slice(self.value, axis, begin, step, part.value))

    def reduce(self, reduction: F, axes: Iterable[int], keep: bool = False) -> Handle:
        reduced = [axis % self.rank for axis in axes]
        result = self._derived(self.graph.reduce(reduction, self.value, reduced))
        return result.reshape(kept_shape(self.shape, reduced)) if keep else result

    def sum(self, axes: Iterable[int], keep: bool = False) -> Handle:
        return self.reduce(F.add, axes, keep)

    def matmul(self, other: Handle, dtype: torch.dtype) -> Handle:
        return Handle(self.graph, self.graph.matmul(self.value, other.value, ELEMENTS[dtype]), dtype)


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.is_floating_point else dtype


def kept_shape(shape: Sequence[int], reduced: Sequence[int]) -> list[int]:
    return [1 if axis in reduced else size for axis, size in enumerate(shape)]


def constant(graph: Graph, number: Number, dtype: torch.dtype, shape: Sequence[int] = ()) -> Handle:
    if dtype.is_floating_point:
        number = float(number)
    elif dtype == torch.bool:
        number = int(bool(number))
    elif math.isfinite(number):
        # Here and not in the graph, where a float has only 24 bits.
        number = (int(number) + 2**63) % 2**64 - 2**63
    return Handle(graph, graph.constant(number, STORED[dtype], shape), dtype)


def iota(graph: Graph, size: int, trailing: int = 0) -> Handle:
    """0, 1, 2 and so on, followed by `trailing` axes of size 1."""
    return Handle(graph, graph.reshape(graph.iota(size), [size, *[1] * trailing]), torch.int64)


def apply(function: F, *operands: Operand) -> Handle:
    like = next(x for x in operands if isinstance(x, Handle))
    values = [(x if isinstance(x, Handle) else like.full(x)).value for x in operands]
    dtype = torch.bool if function in _COMPARISONS else like.dtype
    return Handle(like.graph, like.graph.apply(function, values), dtype)


def where(condition: Handle, a: Operand, b: Operand) -> Handle:
    """One of `a` and `b` must be a handle."""
    like = next(x for x in (a, b) if isinstance(x, Handle))
    values = [(x if isinstance(x, Handle) else like.full(x)).value for x in (condition, a, b)]
    return Handle(like.graph, like.graph.apply(F.select, values), like.dtype)


def concat(parts: Sequence[Handle], axis: int) -> Handle:
    first = parts[0]
    return first._derived(first.graph.concat([part.value for part in parts], axis))
