"""Reads and writes at indices that are data. An index outside its axis fails the call."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from onekernel._core.tensor import Function as F
from onekernel.capture._handle import Handle, Number, Operand, concat, constant, where
from onekernel.capture._reductions import scan
from onekernel.capture._registry import Site, aten, lowers, overloads, traced
from onekernel.capture._views import fitted

_MASKS = (torch.bool, torch.uint8)
_COMBINE = {
    None: None,
    "add": F.add,
    "sum": F.add,
    "mean": F.add,
    "multiply": F.multiply,
    "prod": F.multiply,
    "amax": F.maximum,
    "amin": F.minimum,
}


def _vector(x: Handle) -> Handle:
    """These operators take a tensor without axes as one with a single element."""
    return x if x.shape else x.reshape([1])


def _wrapped(index: Handle, size: int) -> Handle:
    index = index.to(torch.int64)
    return where(index < 0, index + size, index)


@lowers(aten.embedding.default)
def embedding(table: Handle, index: Handle, *_for_backward: Any) -> Handle:
    return table.gather(index)


@lowers(aten.index_select.default)
def index_select(x: Handle, dim: int, index: Handle) -> Handle:
    taken = _vector(x).move_axis(dim, 0).gather(index.flatten()).move_axis(0, dim)
    return taken if x.shape else taken.reshape([])


@lowers(aten.take.default)
def take(x: Handle, index: Handle) -> Handle:
    return x.flatten().gather(_wrapped(index, x.size))


@lowers(aten.gather.default)
def gather(x: Handle, dim: int, index: Handle, sparse_grad: bool = False) -> Handle:
    if index.size == 0:
        return x.full(0, index.shape)
    x, at = _vector(x), _vector(index)
    indices = [at if axis == dim % x.rank else at.positions(axis) for axis in range(x.rank)]
    return x.gather(*indices).reshape(index.shape)


def _indexed_axes(x: Handle, indices: Sequence[Handle | None]) -> tuple[list[int], list[Handle], int]:
    """The axes that have an index, their indices, and where NumPy's rule puts the indices' own axes."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    wrapped = [_wrapped(index, x.shape[axis]) for axis, index in enumerate(indices) if index is not None]
    return axes, wrapped, axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


def _has_mask(node: fx.Node) -> bool:
    return any(index is not None and index.dtype in _MASKS for index in traced(node, "indices"))


def _selects_by_mask(node: fx.Node) -> str | None:
    return "the size of its result depends on a mask's data" if _has_mask(node) else None


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor, unless=_selects_by_mask)
def index(x: Handle, indices: Sequence[Handle | None]) -> Handle:
    axes, wrapped, place = _indexed_axes(x, indices)
    others = [axis for axis in range(x.rank) if axis not in axes]
    taken = x.permute(axes + others).gather(*wrapped)
    own = taken.rank - len(others)
    return taken.permute([*range(own, own + place), *range(own), *range(own + place, taken.rank)])


def _first_indexed(indices: Sequence[Any]) -> int:
    return next(axis for axis, index in enumerate(indices) if index is not None)


def _fills_mask_unevenly(node: fx.Node) -> str | None:
    if not _has_mask(node):
        return None
    indices, values = traced(node, "indices"), traced(node, "values")
    if sum(index is not None for index in indices) > 1:
        return "it mixes a mask with other indices"
    first = _first_indexed(indices)
    trailing = traced(node, "self").dim() - first - indices[first].dim()
    if all(statically_known_true(size == 1) for size in values.shape[: max(values.dim() - trailing, 0)]):
        return None
    return "the number of its values depends on a mask's data"


@lowers(aten.index_put.default, aten._unsafe_index_put.default, unless=_fills_mask_unevenly)
def index_put(x: Handle, indices: Sequence[Handle | None], values: Handle, accumulate: bool) -> Handle:
    values = values.to(x.dtype)
    first = _first_indexed(indices)
    mask = indices[first]
    if mask is not None and mask.dtype in _MASKS:
        end = first + mask.rank
        values = fitted(values, x.shape[end:])
        return where(mask.to(torch.bool).unsqueeze(-1, x.rank - end), x + values if accumulate else values, x)

    axes, wrapped, place = _indexed_axes(x, indices)
    others = [axis for axis in range(x.rank) if axis not in axes]
    order = others[:place] + axes + others[place:]
    arranged = x.permute(order)
    linear = _linear(wrapped, [x.shape[axis] for axis in axes])
    shape = [*arranged.shape[:place], *linear.shape, *arranged.shape[place + len(axes) :]]
    changed = arranged.merge_axes(place, len(axes)).scatter(
        place,
        linear.flatten().unsqueeze(1, len(others) - place),
        fitted(values, shape).merge_axes(place, linear.rank),
        F.add if accumulate else None,
    )
    return changed.reshape(arranged.shape).permute([order.index(axis) for axis in range(x.rank)])


def _linear(indices: Sequence[Handle], sizes: Sequence[int]) -> Handle:
    """One index for several axes, which is out of range if any of them is."""
    if len(indices) == 1:
        return indices[0]
    inside = [(index >= 0) & (index < size) for index, size in zip(indices, sizes, strict=True)]
    linear = indices[0]
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        linear = linear * size + index
    return where(functools.reduce(operator.and_, inside), linear, -1)


def _along(x: Handle, dim: int, index: Handle) -> Handle:
    """A vector of indices, as one that broadcasts to slices of `x`."""
    return index.flatten().unsqueeze(1, x.rank - 1 - dim % x.rank)


@lowers(aten.index_copy.default)
def index_copy(x: Handle, dim: int, index: Handle, source: Handle) -> Handle:
    base = _vector(x)
    return base.scatter(dim, _along(base, dim, index), _vector(source)).reshape(x.shape)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(site: Site, x: Handle, dim: int, index: Handle, value: Operand) -> Handle:
    """Unlike `index_copy`, to which PyTorch decomposes it, it takes negative indices."""
    shape = list(_vector(x).shape)
    index = _wrapped(index, shape[dim])
    shape[dim] = index.size
    return index_copy(x, dim, index, site.cast(value).expand(shape))


@lowers(aten.index_add.default)
def index_add(x: Handle, dim: int, index: Handle, source: Handle, alpha: Number = 1) -> Handle:
    base = _vector(x)
    source = source if alpha == 1 else (source.wide() * alpha).to(x.dtype)
    return base.scatter(dim, _along(base, dim, index), _vector(source), F.add).reshape(x.shape)


@lowers(aten.index_reduce.default)
def index_reduce(
    x: Handle, dim: int, index: Handle, source: Handle, reduce: str, include_self: bool = True
) -> Handle:
    at = _along(_vector(x), dim, index).expand(_vector(source).shape)
    return scatter(x, dim, at, source, reduce, include_self)


@lowers(*overloads("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two"))
def scatter(
    x: Handle, dim: int, index: Handle, source: Operand, reduce: str | None = None, include_self: bool = True
) -> Handle:
    if index.size == 0:
        return x
    base, index = _vector(x), _vector(index)
    dim %= base.rank
    updates = _vector(source) if isinstance(source, Handle) else x.full(source, index.shape)
    # The index may be smaller than the others on any axis.
    for axis, size in enumerate(index.shape):
        updates = updates.slice(axis, 0, size)
    wholes = []
    for axis, size in enumerate(index.shape):
        if axis != dim and size < base.shape[axis]:
            wholes.append((axis, base.slice(axis, size, base.shape[axis] - size)))
            base = base.slice(axis, 0, size)
    changed = _combined(base, dim, index, updates, reduce, include_self)
    for axis, rest in reversed(wholes):
        changed = concat([changed, rest], axis)
    return changed.reshape(x.shape)


def _combined(
    base: Handle, dim: int, index: Handle, updates: Handle, reduce: str | None, include_self: bool
) -> Handle:
    combine = _COMBINE[reduce]
    if not include_self:
        # Any one of the updates is neutral for their maximum or minimum.
        neutral = {F.add: updates.full(0), F.multiply: updates.full(1), None: updates}.get(combine, updates)
        base = base.scatter(dim, index, neutral)
    total = base.scatter(dim, index, updates, combine)
    if reduce != "mean":
        return total
    start = constant(base.graph, include_self, torch.int64, base.shape)
    count = start.scatter(dim, index, start.full(1, index.shape), F.add).apply(F.maximum, 1)
    if total.is_float:
        return (total.wide() / count.to(torch.float32)).to(base.dtype)
    total = total.to(torch.int64)
    return (where(total < 0, total - count + 1, total) / count).to(base.dtype)


@lowers(aten.scatter_add.default)
def scatter_add(x: Handle, dim: int, index: Handle, source: Handle) -> Handle:
    return scatter(x, dim, index, source, "add")


@lowers(aten.masked_scatter.default)
def masked_scatter(x: Handle, mask: Handle, source: Handle) -> Handle:
    shape = torch.broadcast_shapes(x.shape, mask.shape)
    mask = mask.expand(shape).reshape([math.prod(shape)])
    # Place 0 stands for the elements that keep their value, so that the source may be empty.
    places = where(mask, scan(F.add, mask.to(torch.int64)), 0)
    return where(mask.reshape(shape), source.flatten().pad(0, 1, 0, 0).gather(places).reshape(shape), x)
