"""Pooling, as reductions over windows."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from onekernel._core.tensor import Function as F
from onekernel.capture._convolution import Sweep, covering_windows, each, sweeps_of, windows
from onekernel.capture._handle import Handle, iota, where
from onekernel.capture._registry import Site, lowers, overloads


def _both(pattern: str) -> list[Any]:
    return overloads(f"{pattern.format(2)} {pattern.format(3)}")


def _spatial(site: Site) -> int:
    return 3 if "3d" in site.node.target.__name__ else 2


def _sweeps(
    site: Site, x: Handle, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[list[Sweep], list[int]]:
    spatial = _spatial(site)
    sweeps = sweeps_of(spatial, kernel, stride or kernel, padding, dilation)
    return sweeps, [s.count(size, ceil_mode) for s, size in zip(sweeps, x.shape[-spatial:], strict=True)]


def _kernel_axes(spatial: int) -> range:
    return range(-2 * spatial, -spatial)


def _places(x: Handle, spatial: int) -> Handle:
    """The index of each pixel in its plane."""
    return iota(x.graph, math.prod(x.shape[-spatial:])).reshape(x.shape[-spatial:])


def _largest(seen: Handle, places: Handle, spatial: int) -> tuple[Handle, Handle]:
    """Of each window. Like eager, it gives the place of the first maximum, or of the last NaN."""
    axes = _kernel_axes(spatial)
    best = seen.reduce(F.maximum, axes, keep=True)
    first = where(seen.equals(best) & (places >= 0), places, 2**63 - 1).reduce(F.minimum, axes)
    last_nan = where(seen.is_nan(), places, -1).reduce(F.maximum, axes)
    return best.reshape(first.shape), where(last_nan >= 0, last_nan, first)


@lowers(*_both("max_pool{}d_with_indices"))
def max_pool(site: Site, x: Handle, *geometry: Any) -> tuple[Handle, Handle]:
    sweeps, counts = _sweeps(site, x, *geometry)
    least = -math.inf if x.is_float else torch.iinfo(x.dtype).min
    places = windows(_places(x, len(sweeps)), sweeps, counts, -1)
    return _largest(windows(x, sweeps, counts, least), places, len(sweeps))


@lowers(*_both("max_pool{}d_with_indices_backward"), *_both("adaptive_max_pool{}d_backward"))
def max_pool_backward(site: Site, grad: Handle, x: Handle, *rest: Any) -> Handle:
    spatial = _spatial(site)
    zeros, index, updates = (
        y.merge_axes(x.rank - spatial, spatial) for y in (x.wide().full(0), rest[-1], grad.wide())
    )
    return zeros.scatter(-1, index, updates, F.add).reshape(x.shape)


def _divisors(
    x: Handle, sweeps: Sequence[Sweep], counts: Sequence[int], with_padding: bool, override: int | None
) -> Handle | int:
    """How many elements each window averages."""
    if override:
        return override
    divisors: Handle | int = 1
    for axis, (sweep, count) in enumerate(zip(sweeps, counts, strict=True), -len(sweeps)):
        margin = sweep.padding if with_padding else 0
        low, high = -margin, x.shape[axis] + margin
        if low <= -sweep.padding and (count - 1) * sweep.stride - sweep.padding + sweep.kernel <= high:
            divisors = divisors * sweep.kernel
            continue
        begin = iota(x.graph, count, trailing=-1 - axis) * sweep.stride - sweep.padding
        length = (begin + sweep.kernel).apply(F.minimum, high) - begin.apply(F.maximum, low)
        divisors = length.to(x.dtype) * divisors
    return divisors


@lowers(*_both("avg_pool{}d"))
def average_pool(site: Site, x: Handle, *options: Any) -> Handle:
    kernel, stride, padding, ceil_mode, with_padding, override = options
    x = x.wide()
    sweeps, counts = _sweeps(site, x, kernel, stride, padding, 1, ceil_mode)
    sums = windows(x, sweeps, counts, 0).sum(_kernel_axes(len(sweeps)))
    return sums / _divisors(x, sweeps, counts, with_padding, override)


@lowers(*_both("avg_pool{}d_backward"))
def average_pool_backward(site: Site, grad: Handle, x: Handle, *options: Any) -> Handle:
    kernel, stride, padding, ceil_mode, with_padding, override = options
    sweeps, counts = _sweeps(site, x, kernel, stride, padding, 1, ceil_mode)
    shares = grad.wide() / _divisors(x.wide(), sweeps, counts, with_padding, override)
    return covering_windows(shares, sweeps, x.shape[-len(sweeps) :]).sum(_kernel_axes(len(sweeps)))


def _bounds(x: Handle, size: int, count: int) -> tuple[Handle, Handle]:
    """Where each of `count` adaptive windows begins and ends."""
    window = iota(x.graph, count)
    return window * size / count, (window * size + (size + count - 1)) / count


def _adaptive_windows(x: Handle, axis: int, count: int) -> tuple[Handle, Handle]:
    """Splits the axis as [longest, count], where a short window repeats its last element.

    The mask, of that shape, is false for the repeats.
    """
    size = x.shape[axis]
    longest = max((-(-(i + 1) * size // count) - i * size // count for i in range(count)), default=1)
    begin, end = _bounds(x, size, count)
    index = begin + iota(x.graph, longest, trailing=1)
    taken = x.move_axis(axis, 0).gather(index.apply(F.minimum, end - 1))
    axis %= x.rank
    return taken.permute([*range(2, axis + 2), 0, 1, *range(axis + 2, taken.rank)]), index < end


def _adaptive_sums(x: Handle, axis: int, count: int) -> Handle:
    size = x.shape[axis]
    if count and size % count == 0:
        return x.split_axis(axis, [count, size // count]).sum([axis])
    seen, inside = _adaptive_windows(x, axis, count)
    return where(inside.unsqueeze(2, -1 - axis), seen, 0).sum([axis - 1])


def _adaptive_lengths(x: Handle, axis: int, size: int, count: int) -> Handle | int:
    if count and size % count == 0:
        return size // count
    begin, end = _bounds(x, size, count)
    return (end - begin).to(x.dtype).unsqueeze(1, -1 - axis)


@lowers(*_both("_adaptive_avg_pool{}d"))
def adaptive_average_pool(site: Site, x: Handle, output_size: Sequence[int]) -> Handle:
    x, spatial = x.wide(), _spatial(site)
    for axis, count in enumerate(each(output_size, spatial), -spatial):
        x = _adaptive_sums(x, axis, count) / _adaptive_lengths(x, axis, x.shape[axis], count)
    return x


@lowers(*_both("_adaptive_avg_pool{}d_backward"))
def adaptive_average_pool_backward(site: Site, grad: Handle, x: Handle) -> Handle:
    """The windows that cover an element are themselves an adaptive window, from the outputs to the inputs."""
    if grad.size == 0:
        return x.full(0)
    grad = grad.wide()
    for axis in range(-_spatial(site), 0):
        size = x.shape[axis]
        grad = _adaptive_sums(grad / _adaptive_lengths(grad, axis, size, grad.shape[axis]), axis, size)
    return grad


@lowers(*_both("adaptive_max_pool{}d"))
def adaptive_max_pool(site: Site, x: Handle, output_size: Sequence[int]) -> tuple[Handle, Handle]:
    spatial = _spatial(site)

    def seen(y: Handle) -> Handle:
        lead = y.rank - spatial
        for axis, count in enumerate(each(output_size, spatial), -spatial):
            y = _adaptive_windows(y, axis, count)[0]
        return y.permute([*range(lead), *range(lead, y.rank, 2), *range(lead + 1, y.rank, 2)])

    return _largest(seen(x), seen(_places(x, spatial)), spatial)
