"""Convolution in any number of dimensions, as a product of the weights with a view of the input's windows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from onekernel.capture._handle import Handle, Number, widened
from onekernel.capture._products import product
from onekernel.capture._registry import aten, lowers


class Sweep(NamedTuple):
    """How a window moves along one axis."""

    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def count(self, size: int, ceil_mode: bool = False) -> int:
        room = size + 2 * self.padding - self.extent
        count = (room + (self.stride - 1 if ceil_mode else 0)) // self.stride + 1
        # No window may begin in the padding at the end.
        return count - 1 if ceil_mode and (count - 1) * self.stride >= size + self.padding else count


def each(values: Sequence[int] | int, count: int) -> list[int]:
    """One value stands for all the axes."""
    values = [values] if isinstance(values, int) else list(values)
    return values * count if len(values) == 1 else values


def sweeps_of(count: int, *fields: Sequence[int] | int) -> list[Sweep]:
    return [Sweep(*axis) for axis in zip(*(each(field, count) for field in fields), strict=True)]


def windows(x: Handle, sweeps: Sequence[Sweep], counts: Sequence[int], fill: Number) -> Handle:
    """[..., *sizes] as [..., *kernel, *counts]."""
    lead = x.rank - len(sweeps)
    for axis, (sweep, count) in enumerate(zip(sweeps, counts, strict=True), lead):
        needed = max((count - 1) * sweep.stride + sweep.extent, 0)
        x = x.pad(axis, sweep.padding, max(needed - sweep.padding - x.shape[axis], 0), fill)
    walks = [(axis, 1) for axis in range(lead)]
    walks += [(axis, sweep.dilation) for axis, sweep in enumerate(sweeps, lead)]
    walks += [(axis, sweep.stride) for axis, sweep in enumerate(sweeps, lead)]
    return x.view([*x.shape[:lead], *(sweep.kernel for sweep in sweeps), *counts], walks, [0] * x.rank)


def covering_windows(x: Handle, sweeps: Sequence[Sweep], sizes: Sequence[int]) -> Handle:
    """The transpose of `windows`: [..., *counts] as [..., *kernel, *sizes].

    For each element and each place in the kernel, it has the value of the window that covers the one with
    the other, or 0.
    """
    lead = x.rank - len(sweeps)
    for axis, sweep in enumerate(sweeps, lead):
        x = x.unsqueeze(axis + 1).pad(axis + 1, 0, sweep.stride - 1, 0).merge_axes(axis, 2)
    backwards = [Sweep(s.kernel, 1, s.extent - 1 - s.padding, s.dilation) for s in sweeps]
    x = windows(x, backwards, sizes, 0)
    for axis in range(lead, lead + len(sweeps)):
        x = x.flip(axis)
    return x


def _columns(seen: Handle, groups: int) -> Handle:
    """[N, C, *kernel, *pixels] as [N, groups, depth, pixels]."""
    spatial = (seen.rank - 2) // 2
    grouped = seen.split_axis(1, [groups, seen.shape[1] // groups])
    return grouped.merge_axes(2, spatial + 1).merge_axes(3, spatial)


def _convolve(
    x: Handle,
    weight: Handle,
    sweeps: Sequence[Sweep],
    sizes: Sequence[int],
    groups: int,
    transposed: bool,
    dtype: torch.dtype,
) -> Handle:
    rows = weight.split_axis(0, [groups, weight.shape[0] // groups])
    rows = (rows.transpose(1, 2) if transposed else rows).merge_axes(2, len(sweeps) + 1)
    seen = covering_windows(x, sweeps, sizes) if transposed else windows(x, sweeps, sizes, 0)
    return product(rows, _columns(seen, groups), dtype).reshape([x.shape[0], groups * rows.shape[1], *sizes])


@lowers(aten.convolution.default)
def convolution(
    x: Handle,
    weight: Handle,
    bias: Handle | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Handle:
    spatial = weight.rank - 2
    sweeps = sweeps_of(spatial, weight.shape[2:], stride, padding, dilation)
    if transposed:
        axes = zip(sweeps, x.shape[2:], each(output_padding, spatial), strict=True)
        sizes = [(size - 1) * s.stride - 2 * s.padding + s.extent + extra for s, size, extra in axes]
    else:
        sizes = [sweep.count(size) for sweep, size in zip(sweeps, x.shape[2:], strict=True)]
    if bias is None:
        return _convolve(x, weight, sweeps, sizes, groups, transposed, x.dtype)
    result = _convolve(x, weight, sweeps, sizes, groups, transposed, widened(x.dtype))
    return result + bias.to(result.dtype).unsqueeze(1, spatial)


@lowers(aten.convolution_backward.default)
def convolution_backward(
    grad: Handle,
    x: Handle,
    weight: Handle,
    _bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> list[Handle | None]:
    spatial = weight.rank - 2
    sweeps = sweeps_of(spatial, weight.shape[2:], stride, padding, dilation)
    # The first axis of the weights belongs to the side that has one pixel for each window.
    swept, pixels = (grad, x) if transposed else (x, grad)
    columns = _columns(windows(swept, sweeps, pixels.shape[2:], 0), groups)
    rows = pixels.merge_axes(2, spatial).split_axis(1, [groups, pixels.shape[1] // groups])
    rows, columns = (y.move_axis(0, 2).merge_axes(2, 2) for y in (rows, columns))
    grads = [
        _convolve(grad, weight, sweeps, x.shape[2:], groups, not transposed, x.dtype),
        product(rows, columns.transpose(), weight.dtype).reshape(weight.shape),
        grad.sum([0, *range(2, grad.rank)]),
    ]
    return [result if is_wanted else None for result, is_wanted in zip(grads, wanted, strict=True)]
