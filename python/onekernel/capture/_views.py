"""Operators that only rearrange elements. A handle has no memory, so a copy and a view are the same."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from onekernel.capture._handle import Handle, Number, Operand, concat, iota, where
from onekernel.capture._registry import Site, argument, aten, lowers, overloads, traced


@lowers(*overloads("alias clone detach lift_fresh_copy"))
def same(x: Handle) -> Handle:
    return x


@lowers(aten.copy.default)
def copy(site: Site, x: Handle, source: Operand, _non_blocking: bool) -> Handle:
    return fitted(site.cast(source), x.shape)


def fitted(x: Handle, shape: Sequence[int]) -> Handle:
    """Broadcasts as an assignment does, which also drops leading axes of size 1."""
    return x.reshape(x.shape[max(x.rank - len(shape), 0) :]).expand(shape)


def _not_a_final_write(node: fx.Node) -> str | None:
    target = node.args[0]
    if target.op not in ("placeholder", "get_attr"):
        return "it changes a tensor in place that is not an input"
    return "it changes an input in place that is used afterwards" if _used_after(target, node) else None


def _used_after(tensor: fx.Node, write: fx.Node) -> bool:
    """Itself or through a view."""
    for user in tensor.users:
        is_view = user.target is operator.getitem or getattr(user.target, "is_view", False)
        if (user > write and user.op != "output") or (is_view and _used_after(user, write)):
            return True
    return False


@lowers(aten.copy_.default, unless=_not_a_final_write)
def assign(site: Site, x: Handle, source: Operand, non_blocking: bool) -> Handle:
    result = copy(site, x, source, non_blocking)
    site.graph.assign(x.value, result.value)
    return result


@lowers(*overloads("view _unsafe_view _reshape_alias"))
def reshape(x: Handle, shape: Sequence[int], *_strides: Any) -> Handle:
    if -1 in shape:
        inferred = x.size // -math.prod(shape)
        shape = [inferred if size == -1 else size for size in shape]
    return x.reshape(shape)


def _reinterprets_bits(node: fx.Node) -> str | None:
    old, new = traced(node, "self").dtype, node.meta["val"].dtype
    integers = not (old.is_floating_point or new.is_floating_point or new == torch.bool)
    if old == new or (integers and old.itemsize == new.itemsize):
        return None
    return "the kernel cannot read the bits of one type as another"


@lowers(aten.view.dtype, unless=_reinterprets_bits)
def view_as_dtype(site: Site, x: Handle, _dtype: torch.dtype) -> Handle:
    return site.cast(x)


lowers(aten.permute.default)(Handle.permute)


@lowers(aten.unsqueeze.default)
def unsqueeze(x: Handle, dim: int) -> Handle:
    return x.unsqueeze(dim)


@lowers(aten.transpose.int, aten.t.default)
def transpose(x: Handle, a: int = 0, b: int = -1) -> Handle:
    return x.transpose(a, b) if x.shape else x


@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(x: Handle, dims: int | Sequence[int] | None = None) -> Handle:
    dims = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    named = [axis in dims or axis - x.rank in dims for axis in range(x.rank)]
    return x.reshape([size for size, drop in zip(x.shape, named, strict=True) if size != 1 or not drop])


@lowers(aten.expand.default)
def expand(x: Handle, shape: Sequence[int]) -> Handle:
    return x.expand([x.shape[axis - len(shape)] if size == -1 else size for axis, size in enumerate(shape)])


@lowers(aten.repeat.default)
def repeat(x: Handle, repeats: Sequence[int]) -> Handle:
    pairs = list(zip(repeats, [1] * (len(repeats) - x.rank) + list(x.shape), strict=True))
    spread = x.reshape([n for _, size in pairs for n in (1, size)]).expand(
        [n for pair in pairs for n in pair]
    )
    return spread.reshape([times * size for times, size in pairs])


@lowers(aten.flip.default)
def flip(x: Handle, dims: Sequence[int]) -> Handle:
    for dim in dims if x.shape else ():
        x = x.flip(dim)
    return x


@lowers(aten.slice.Tensor)
def slice_of(x: Handle, dim: int, start: int | None, end: int | None, step: int) -> Handle:
    taken = range(x.shape[dim])[start:end:step]
    return x.slice(dim, taken.start, len(taken), step)


@lowers(aten.select.int)
def select(x: Handle, dim: int, index: int) -> Handle:
    return squeeze(x.slice(dim, index + x.shape[dim] if index < 0 else index, 1), dim)


@lowers(aten.split_with_sizes.default)
def split(x: Handle, sizes: Sequence[int], dim: int) -> list[Handle]:
    begins = itertools.accumulate(sizes, initial=0)
    return [x.slice(dim, begin, size) for begin, size in zip(begins, sizes, strict=False)]


@lowers(aten.unfold.default)
def unfold(x: Handle, dim: int, size: int, step: int) -> Handle:
    if not x.shape:
        return x.expand([size])
    dim %= x.rank
    shape = [*x.shape, size]
    shape[dim] = (x.shape[dim] - size) // step + 1
    walks = [(axis, step if axis == dim else 1) for axis in range(x.rank)]
    return x.view(shape, [*walks, (dim, 1)], [0] * x.rank)


@lowers(aten.diagonal.default)
def diagonal(x: Handle, offset: int, dim1: int, dim2: int) -> Handle:
    x = _axes_last(x, dim1, dim2)
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    return x.merge_axes(x.rank - 2, 2).slice(-1, row * columns + column, count, columns + 1)


def _axes_last(x: Handle, *dims: int) -> Handle:
    last = [dim % x.rank for dim in dims]
    return x.permute([axis for axis in range(x.rank) if axis not in last] + last)


@lowers(aten.cat.default)
def cat(site: Site, parts: Sequence[Handle], dim: int) -> Handle:
    # A vector without elements may be joined to a tensor of any rank.
    joined = [site.cast(x) for x in parts if x.shape != (0,)]
    return concat(joined, dim) if joined else site.full(0, [0])


@lowers(aten.constant_pad_nd.default)
def pad(x: Handle, amounts: Sequence[int], value: Number) -> Handle:
    for i in range(len(amounts) // 2):
        x = x.pad(-1 - i, amounts[2 * i], amounts[2 * i + 1], value)
    return x


@lowers(aten.slice_scatter.default)
def slice_scatter(
    x: Handle, source: Handle, dim: int, start: int | None, end: int | None, step: int
) -> Handle:
    taken = range(x.shape[dim])[start:end:step]
    return x.replace_slice(dim, taken.start, step, source.to(x.dtype))


@lowers(aten.select_scatter.default)
def select_scatter(x: Handle, source: Handle, dim: int, index: int) -> Handle:
    index = range(x.shape[dim])[index]
    return slice_scatter(x, source.unsqueeze(dim), dim, index, index + 1, 1)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(x: Handle, source: Handle, offset: int, dim1: int, dim2: int) -> Handle:
    count = source.shape[-1]
    before = max(-offset, 0)
    if count == 0:
        return x
    # With a value for each row, repeated along it.
    rows = source.to(x.dtype).pad(-1, before, x.shape[dim1] - before - count, 0).unsqueeze(-1)
    order = [axis for axis in range(x.rank) if axis not in (dim1 % x.rank, dim2 % x.rank)]
    order += [dim1 % x.rank, dim2 % x.rank]
    rows = rows.permute([order.index(axis) for axis in range(x.rank)])
    return where((x.positions(dim2) - x.positions(dim1)).equals(offset), rows, x)


def _memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost, if the tensor fills a block of memory at every size."""
    order = [axis for axis, size in enumerate(tensor.shape) if statically_known_true(size == 1)]
    step = 1
    while len(order) < tensor.dim():
        others = (axis for axis in range(tensor.dim()) if axis not in order)
        axis = next((axis for axis in others if statically_known_true(tensor.stride(axis) == step)), None)
        if axis is None:
            return None
        order.append(axis)
        step = step * tensor.shape[axis]
    return order[::-1]


def _reaches_other_memory(node: fx.Node) -> str | None:
    x = traced(node, "self")
    offset = traced(node, "storage_offset")
    if _memory_order(x) is None:
        return "it depends on the memory between a tensor's elements"
    if offset is not None and not _begins_storage(argument(node, "self")):
        return "it depends on where a tensor begins in its storage"
    steps = zip(traced(node, "size"), traced(node, "stride"), strict=True)
    last = sum(((size - 1) * stride for size, stride in steps), 0 if offset is None else offset)
    return None if statically_known_true(last < x.numel()) else "it may read outside the tensor"


def _begins_storage(node: fx.Node) -> bool:
    """A caller may pass an input at any offset, whatever the traced one was."""
    if node.op != "call_function" or not statically_known_true(node.meta["val"].storage_offset() == 0):
        return False
    returns = getattr(getattr(node.target, "_schema", None), "returns", None)
    if not returns:
        return False
    is_view = returns[0].alias_info is not None or node.target is aten._unsafe_view.default
    return not is_view or _begins_storage(node.args[0])


def _in_memory_order(site: Site, x: Handle) -> tuple[Handle, list[int]]:
    order = _memory_order(site.node.args[0].meta["val"])
    assert order is not None
    return x.permute(order), order


@lowers(aten.as_strided.default, unless=_reaches_other_memory)
def as_strided(
    site: Site, x: Handle, size: Sequence[int], stride: Sequence[int], offset: int | None
) -> Handle:
    return _in_memory_order(site, x)[0].flatten().view(size, [(0, step) for step in stride], [offset or 0])


@lowers(aten.as_strided_scatter.default, unless=_reaches_other_memory)
def as_strided_scatter(
    site: Site, x: Handle, source: Handle, size: Sequence[int], stride: Sequence[int], offset: int | None
) -> Handle:
    memory, order = _in_memory_order(site, x)
    index = iota(x.graph, x.size).view(size, [(0, step) for step in stride], [offset or 0])
    changed = memory.flatten().scatter(0, index.flatten(), source.to(x.dtype).flatten())
    return changed.reshape(memory.shape).permute([order.index(axis) for axis in range(x.rank)])
