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
# Larger blocks leave fewer of them to rank, and more candidates inside the best ones.
_BLOCK = 16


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


def _padded(x: Handle, size: int, descending: bool) -> Handle:
    """With elements that come after all the others."""
    if x.is_float:
        last = -math.inf if descending else math.nan
    else:
        x, last = x.to(torch.int64), -(2**63) if descending else 2**63 - 1
    return x.pad(-1, 0, size - x.shape[-1], last)


def _order_by_network(x: Handle, count: int, descending: bool) -> Handle:
    """Bitonic sort, in the form whose comparisons all point the same way."""
    levels = (x.shape[-1] - 1).bit_length()
    size = 1 << levels
    x = _padded(x, size, descending)
    order = x.positions(-1).expand(x.shape)
    for level in range(levels):
        for step in range(level, -1, -1):
            half = 1 << step
            own = [y.split_axis(-1, [size // (2 * half), 2, half]) for y in (x, order)]
            other = [y.flip(-2).flip(-1) if step == level else y.flip(-2) for y in own]
            stays = _precedes(own[0], own[1], other[0], other[1], descending).equals(own[0].positions(-2) < 1)
            x, order = (where(stays, a, b).reshape(x.shape) for a, b in zip(own, other, strict=True))
    return order.slice(-1, 0, count)


def _order_by_blocks(x: Handle, count: int, descending: bool) -> Handle:
    """The first `count` elements lie in the `count` blocks whose own first elements come first."""
    total = -(-x.shape[-1] // _BLOCK)
    x = _padded(x, total * _BLOCK, descending)
    blocks = x.split_axis(-1, [total, _BLOCK])
    if descending or not x.is_float:
        heads = blocks.reduce(F.maximum if descending else F.minimum, [-1])
    else:
        least = where(blocks.is_nan(), math.inf, blocks).reduce(F.minimum, [-1])
        heads = where(blocks.is_nan().reduce(F.minimum, [-1]), math.nan, least)
    best = _order(heads, count, descending)
    # The candidates keep their order, which settles ties.
    best = gather(best, -1, _order(best, count, False))
    places = (best.unsqueeze(-1) * _BLOCK + iota(x.graph, _BLOCK)).merge_axes(x.rank - 1, 2)
    return gather(places, -1, _order(gather(x, -1, places), count, descending))


def _order(x: Handle, count: int, descending: bool) -> Handle:
    """The places of the first `count` elements along the last axis."""
    if x.shape[-1] <= _LONGEST_COUNTED:
        return _order_by_counting(x, count, descending)
    few = 2 * count * _BLOCK <= x.shape[-1]
    return (_order_by_blocks if few else _order_by_network)(x, count, descending)


def _first(x: Handle, count: int, dim: int, descending: bool) -> tuple[Handle, Handle]:
    if not x.shape:
        return x, constant(x.graph, 0, torch.int64)
    order = _order(x.move_axis(dim, -1), count, descending).move_axis(-1, dim)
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
