"""Adds an operator to onekernel: a running median, which takes spikes out of a signal [time, channels].

A tile reads only the rows near its own, so it starts as soon as the tasks that make those have ended.
Run this file to see it in one kernel with the layers around it.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import onekernel


def medians(x: Tensor, rows: Tensor, radius: int) -> Tensor:
    """Of the window around each of `rows`, with the first and the last row of `x` repeated."""
    window = rows[:, None] + torch.arange(-radius, radius + 1, device=x.device)
    return x[window.clamp(0, len(x) - 1)].median(dim=1).values


@torch.library.custom_op("example::running_median", mutates_args=())
def running_median(x: Tensor, radius: int) -> Tensor:
    return medians(x, torch.arange(len(x), device=x.device), radius)


@running_median.register_fake
def _(x: Tensor, radius: int) -> Tensor:
    return x.new_empty(x.shape)


def regions(tile: tuple[slice, slice], x: Any, radius: int) -> Any:
    rows, columns = tile
    return x[max(rows.start - radius, 0) : min(rows.stop + radius, x.shape[0]), columns]


def on_cpu(tile: tuple[slice, slice], x: Tensor, radius: int) -> Tensor:
    """`x` is only the region."""
    rows, _ = tile
    return medians(x, torch.arange(rows.stop - rows.start) + min(rows.start, radius), radius)


onekernel.register_operator(
    running_median,
    tile=(32, 64),
    regions=regions,
    cpu=on_cpu,
    cuda=Path(__file__).with_suffix(".cu").read_text(),
)


class Despiker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before = nn.Linear(32, 64)
        self.after = nn.Linear(64, 8)

    def forward(self, signal: Tensor) -> Tensor:
        return self.after(running_median(self.before(signal).relu(), 2))


if __name__ == "__main__":
    model, signal = Despiker(), torch.randn(1000, 32)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="onekernel")(signal), model(signal))
        print(onekernel.explain(model, signal, target="sm_90"))
