"""Sorting and searching, from comparisons whose places do not depend on the data."""

import math

import torch

from onekernel._core.tensor import Function as F
from onekernel.capture._handle import Handle, Operand, constant, iota, where
from onekernel.capture._indexing import gather
from onekernel.capture._pointwise import no_common_type, promoted
from onekernel.capture._registry import aten, lowers

# Up to this length every pair is compared, in two stages. Beyond it a network does less work in many more.
_LONGEST_COUNTED = 1024


def _precedes(a: Handle, i: Handle, b: Handle, j: Handle, descending: bool) -> Handle:
    """Whether `a` from place `i` comes before `b` from place `j`. NaN is largest, and ties keep order."""
    small, large = (b, a) if descending else (a, b)
    less, tie = small < large, a.equals(b)
    if a.is_float:
        less |= large.is_nan() & small.equals(small)
        tie |= a.is_nan() & b.is_nan()
    return less | (tie & (i < j))


def _order_by_counting(x: Handle, count: int, descending: bool) -> Handle:
    places = x.positions(-1)
    earlier = _precedes(x.unsqueeze(-2), places, x.unsqueeze(-1), places.unsqueeze(-1), descending)
    ranks = earlier.to(torch.int64).sum([-1]).unsqueeze(-2)
    return where(ranks.equals(iota(x.graph, count, trailing=1)), places, 0).sum([-1])


def _order_by_network(x: Handle, count: int, descending: bool) -> Handle:
    """Bitonic sort, in the form whose comparisons all point the same way."""
    levels = (x.shape[-1] - 1).bit_length()
    size = 1 << levels
    if x.is_float:
        last = -math.inf if descending else math.nan
    else:
        x, last = x.to(torch.int64), -(2**63) if descending else 2**63 - 1
    x = x.pad(-1, 0, size - x.shape[-1], last)
    order = x.positions(-1).expand(x.shape)
    for level in range(levels):
        for step in range(level, -1, -1):
            half = 1 << step
            own = [y.split_axis(-1, [size // (2 * half), 2, half]) for y in (x, order)]
            other = [y.flip(-2).flip(-1) if step == level else y.flip(-2) for y in own]
            stays = _precedes(own[0], own[1], other[0], other[1], descending).equals(own[0].positions(-2) < 1)
            x, order = (where(stays, a, b).reshape(x.shape) for a, b in zip(own, other, strict=True))
    return order.slice(-1, 0, count)


def _first(x: Handle, count: int, dim: int, descending: bool) -> tuple[Handle, Handle]:
    if not x.shape:
        return x, constant(x.graph, 0, torch.int64)
    find = _order_by_counting if x.shape[dim] <= _LONGEST_COUNTED else _order_by_network
    order = find(x.move_axis(dim, -1), count, descending).move_axis(-1, dim)
    return gather(x, dim, order), order


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    x: Handle, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Handle, Handle]:
    return _first(x, x.shape[dim] if x.shape else 1, dim, descending)


@lowers(aten.topk.default)
def topk(x: Handle, k: int, dim: int, largest: bool, _sorted: bool) -> tuple[Handle, Handle]:
    return _first(x, k, dim, largest)


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar, unless=no_common_type)
def search(
    boundaries: Handle,
    values: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Handle | None = None,
) -> Handle:
    """A binary search, which settles one bit of the result at each step."""
    boundaries, x = promoted(boundaries, values)
    boundaries = boundaries if sorter is None else gather(boundaries, -1, sorter)
    size = boundaries.shape[-1]
    rows = [x.positions(axis) for axis in range(boundaries.rank - 1)]
    passed = constant(x.graph, 0, torch.int64, x.shape)
    for bit in reversed(range(size.bit_length())):
        further = (passed + (1 << bit)).apply(F.minimum, size)
        boundary = boundaries.gather(*rows, further - 1)
        passed = where(boundary > x if right or side == "right" else boundary >= x, passed, further)
    return passed


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar, unless=no_common_type)
def bucketize(values: Operand, boundaries: Handle, out_int32: bool = False, right: bool = False) -> Handle:
    return search(boundaries, values, right=right)
