"""Tensors made from numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import SymFloat, fx

from onekernel.capture._handle import Handle, Number, Operand, iota, where
from onekernel.capture._registry import Site, aten, lowers, overloads, prims, traced


@lowers(aten.full.default)
def full(site: Site, size: Sequence[int], value: Number) -> Handle:
    return site.full(value, size)


@lowers(*overloads("zeros _efficientzerotensor empty.memory_format empty_strided empty_permuted"))
def zeros(site: Site, size: Sequence[int], *_layout: Any) -> Handle:
    return site.full(0, size)


@lowers(aten.ones.default)
def ones(site: Site, size: Sequence[int]) -> Handle:
    return site.full(1, size)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(site: Site, value: Number) -> Handle:
    return site.full(value)


@lowers(*overloads("full_like fill.Scalar fill.Tensor"))
def full_like(site: Site, x: Handle, value: Operand) -> Handle:
    return site.cast(value).expand(x.shape)


@lowers(aten.zeros_like.default, aten.empty_like.default)
def zeros_like(site: Site, x: Handle) -> Handle:
    return site.full(0, x.shape)


@lowers(aten.ones_like.default)
def ones_like(site: Site, x: Handle) -> Handle:
    return site.full(1, x.shape)


@lowers(prims.iota.default)
def sequence(site: Site, length: int, *, start: Number, step: Number) -> Handle:
    x = iota(site.graph, length)
    whole = float(start).is_integer() and float(step).is_integer()
    if site.dtype.is_floating_point and not (whole and abs(start) + length * abs(step) < 2**63):
        x = x.to(torch.float32)
    x = x if step == 1 else x * step
    return x if start == 0 else x + start


def _fractional_integers(node: fx.Node) -> str | None:
    bounds = [traced(node, name) for name in ("start", "end", "step")]
    fractional = any(isinstance(x, SymFloat) or (isinstance(x, float) and not x.is_integer()) for x in bounds)
    if fractional and not node.meta["val"].dtype.is_floating_point:
        return "it counts in fractions, but its result holds integers"
    return None


@lowers(aten.arange.start_step, aten.arange.start, unless=_fractional_integers)
def arange(site: Site, start: Number, end: Number, step: Number = 1) -> Handle:
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        length = len(range(start, end, step))
    else:
        length = math.ceil((end - start) / step)
    return sequence(site, length, start=start, step=step)


def _holds_integers(node: fx.Node) -> str | None:
    return None if node.meta["val"].dtype.is_floating_point else "its integers need steps in float64"


@lowers(aten.linspace.default, unless=_holds_integers)
def linspace(site: Site, start: Number, end: Number, count: int) -> Handle:
    """Like eager, it counts from the nearer end."""
    step = (end - start) / max(count - 1, 1)
    place = iota(site.graph, count)
    rising = place.to(torch.float32) * step + start
    falling = (place - (count - 1)).to(torch.float32) * step + end
    return where(place < max(count // 2, 1), rising, falling)


@lowers(aten.arange.default, unless=_fractional_integers)
def arange_from_zero(site: Site, end: Number) -> Handle:
    return arange(site, 0, end)
