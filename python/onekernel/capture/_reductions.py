"""Reductions, scans, and the norms that are made of them."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from onekernel._core.tensor import Function as F
from onekernel.capture._handle import Handle, Number, concat, kept_shape, where
from onekernel.capture._registry import Site, aten, lowers, overloads

Dims: TypeAlias = int | Sequence[int] | None

# A scan reduces a masked square for each block. Larger blocks cost more work, and smaller ones more stages.
_SCAN_BLOCK = 32


def axes_of(x: Handle, dims: Dims) -> list[int]:
    """No dims, or an empty list of them, means all."""
    if isinstance(dims, int):
        dims = [dims]
    return [dim % x.rank for dim in dims] if dims and x.shape else list(range(x.rank))


def _reduction(function: F) -> Callable[..., Handle]:
    def lower(site: Site, x: Handle, dims: Dims = None, keepdim: bool = False) -> Handle:
        return site.cast(x).reduce(function, axes_of(x, dims), keepdim)

    return lower


lowers(*overloads("sum sum.dim_IntList"))(_reduction(F.add))
lowers(*overloads("prod prod.dim_int"))(_reduction(F.multiply))
lowers(*overloads("amax max"))(_reduction(F.maximum))
lowers(*overloads("amin min"))(_reduction(F.minimum))


def _truth(function: F) -> Callable[..., Handle]:
    def lower(x: Handle, dims: Dims = None, keepdim: bool = False) -> Handle:
        # Here an empty list of dims does mean none.
        axes = [] if isinstance(dims, Sequence) and not dims else axes_of(x, dims)
        result = x.to(torch.bool).reduce(function, axes, keepdim)
        return result if x.size else result.full(function == F.minimum)

    return lower


lowers(*overloads("any any.dim any.dims"))(_truth(F.maximum))
lowers(*overloads("all all.dim all.dims"))(_truth(F.minimum))


def _count(x: Handle, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _mean(x: Handle, axes: Sequence[int], keep: bool) -> Handle:
    return x.sum(axes, keep) / _count(x, axes)


@lowers(aten.mean.default, aten.mean.dim)
def mean(site: Site, x: Handle, dims: Dims = None, keepdim: bool = False) -> Handle:
    return _mean(site.cast(x).wide(), axes_of(x, dims), keepdim)


@lowers(aten.var_mean.correction)
def variance_and_mean(
    x: Handle, dims: Dims, correction: Number | None = None, keepdim: bool = False
) -> tuple[Handle, Handle]:
    x, axes = x.wide(), axes_of(x, dims)
    centre = _mean(x, axes, True)
    deviation = x - centre
    freedom = max(_count(x, axes) - (1 if correction is None else correction), 0)
    variance = (deviation * deviation).sum(axes, keepdim) / freedom
    return variance, centre.reshape(variance.shape)


@lowers(aten.var.correction)
def variance(x: Handle, dims: Dims, correction: Number | None = None, keepdim: bool = False) -> Handle:
    return variance_and_mean(x, dims, correction, keepdim)[0]


def _extreme(function: F, x: Handle, dim: int | None, keepdim: bool) -> tuple[Handle, Handle]:
    """The value and its first index. NaN is beyond every number."""
    axes = axes_of(x, dim)
    shape = kept_shape(x.shape, axes) if keepdim else [n for a, n in enumerate(x.shape) if a not in axes]
    x, axis = (x, axes[0]) if len(axes) == 1 else (x.flatten(), 0)
    best = x.reduce(function, [axis], keep=True)
    found = x.equals(best) | x.is_nan() if x.is_float else x.equals(best)
    index = where(found, x.positions(axis), x.shape[axis]).reduce(F.minimum, [axis])
    return best.reshape(shape), index.reshape(shape)


lowers(aten.max.dim)(lambda x, dim, keepdim: _extreme(F.maximum, x, dim, keepdim))
lowers(aten.min.dim)(lambda x, dim, keepdim: _extreme(F.minimum, x, dim, keepdim))
lowers(aten.argmax.default)(lambda x, dim, keepdim: _extreme(F.maximum, x, dim, keepdim)[1])
lowers(aten.argmin.default)(lambda x, dim, keepdim: _extreme(F.minimum, x, dim, keepdim)[1])


def scan(function: F, x: Handle) -> Handle:
    """The running sum or product along the last axis."""
    neutral = int(function == F.multiply)
    size = x.shape[-1]
    if size <= 2 * _SCAN_BLOCK:
        square = x.unsqueeze(-2).expand([*x.shape, size])
        return where(square.positions(-1) <= square.positions(-2), square, neutral).reduce(function, [-1])
    count = -(-size // _SCAN_BLOCK)
    blocks = x.pad(-1, 0, -size % _SCAN_BLOCK, neutral).split_axis(-1, [count, _SCAN_BLOCK])
    totals = scan(function, blocks.reduce(function, [-1]))
    before = concat([x.full(neutral, [*x.shape[:-1], 1]), totals.slice(-1, 0, count - 1)], -1)
    return (
        before.unsqueeze(-1)
        .apply(function, scan(function, blocks))
        .merge_axes(x.rank - 1, 2)
        .slice(-1, 0, size)
    )


def _cumulative(function: F) -> Callable[..., Handle]:
    def lower(site: Site, x: Handle, dim: int) -> Handle:
        x = site.cast(x)
        return scan(function, x.wide().move_axis(dim, -1)).move_axis(-1, dim) if x.shape else x

    return lower


lowers(aten.cumsum.default)(_cumulative(F.add))
lowers(aten.cumprod.default)(_cumulative(F.multiply))


def softmax_parts(x: Handle, axes: Sequence[int]) -> tuple[Handle, Handle, Handle]:
    """The softmax, the maximum, and the sum of the exponentials beside the maximum."""
    top = x.reduce(F.maximum, axes, keep=True)
    weights = (x - top).apply(F.exp)
    total = weights.sum(axes, keep=True)
    return weights / total, top, total


@lowers(aten._softmax.default)
def softmax(x: Handle, dim: int, _half_to_float: bool) -> Handle:
    return softmax_parts(x.wide(), axes_of(x, dim))[0]


@lowers(aten._safe_softmax.default)
def safe_softmax(site: Site, x: Handle, dim: int, _dtype: torch.dtype | None) -> Handle:
    result, top, _ = softmax_parts(site.cast(x).wide(), axes_of(x, dim))
    return where(top.equals(-math.inf), 0, result)


@lowers(aten._softmax_backward_data.default)
def softmax_backward(grad: Handle, result: Handle, dim: int, _input_dtype: torch.dtype) -> Handle:
    """PyTorch's decomposition multiplies this out, which cancels badly where one weight is nearly 1."""
    grad, result = grad.wide(), result.wide()
    return result * (grad - (grad * result).sum(axes_of(result, dim), keep=True))


@lowers(aten._log_softmax.default)
def log_softmax(x: Handle, dim: int, _half_to_float: bool) -> Handle:
    _, top, total = softmax_parts(x.wide(), axes_of(x, dim))
    return x.wide() - top - total.apply(F.log)


@lowers(aten.native_layer_norm.default)
def layer_norm(
    x: Handle, shape: Sequence[int], weight: Handle | None, bias: Handle | None, eps: float
) -> tuple[Handle, Handle, Handle]:
    spread, centre = variance_and_mean(x, range(-len(shape), 0), correction=0, keepdim=True)
    scale = (spread + eps).apply(F.rsqrt)
    result = (x.wide() - centre) * scale
    result = result if weight is None else result * weight.wide()
    return result if bias is None else result + bias.wide(), centre, scale


@lowers(aten.native_group_norm.default)
def group_norm(
    x: Handle,
    weight: Handle | None,
    bias: Handle | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> tuple[Handle, Handle, Handle]:
    grouped = x.reshape([batch, groups, channels // groups * pixels])
    result, centre, scale = layer_norm(grouped, grouped.shape[-1:], None, None, eps)
    result = result.reshape([batch, channels, pixels])
    result = result if weight is None else result * weight.wide().unsqueeze(1)
    result = result if bias is None else result + bias.wide().unsqueeze(1)
    return result.reshape(x.shape), centre.reshape([batch, groups]), scale.reshape([batch, groups])
